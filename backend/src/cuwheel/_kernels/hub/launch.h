// Checks an operator's arguments, then launches its kernel on PyTorch's current stream.
#pragma once

#include <cuda_runtime_api.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/tensor.h>
#include <torch/headeronly/core/ScalarType.h>
#include <torch/headeronly/util/Exception.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <vector>

// PyTorch's header declares this only where USE_CUDA is defined.
extern "C" AOTITorchError aoti_torch_get_current_cuda_stream(int32_t device, void** stream);

namespace {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

// A kernel that waits for its whole grid needs all of its blocks to run at once.
enum class Start { plain, cooperative };

class Launch {
  public:
    explicit Launch(const char* name) : name_(name) {}

    template <class T>
    void add(T value) {
        static_assert(sizeof(T) <= sizeof(uint64_t));
        std::memcpy(&values_.emplace_back(), &value, sizeof(T));
    }

    template <class T>
    void add_integer(const char* parameter, int64_t value) {
        add(narrowed<T>(parameter, value));
    }

    // With no dtypes, any will do.
    void add_tensor(const char* parameter, const Tensor& tensor,
                    std::initializer_list<ScalarType> dtypes, const char* expected,
                    uintptr_t alignment) {
        require(tensor.defined(), parameter, "must be a tensor");
        require(!dtypes.size() || std::count(dtypes.begin(), dtypes.end(), tensor.scalar_type()),
                parameter, "must have dtype ", expected);
        require(tensor.is_contiguous(), parameter, "must be contiguous");
        require(tensor.data_ptr() || !tensor.numel(), parameter, "has elements but no memory");
        require(reinterpret_cast<uintptr_t>(tensor.data_ptr()) % alignment == 0, parameter,
                "must start at a multiple of ", alignment, " bytes");
        placed_.push_back({parameter, tensor.is_cuda() ? tensor.get_device_index() : -1});
        add(tensor.data_ptr());
    }

    void run(const void* kernel, const std::vector<int64_t>& grid,
             const std::vector<int64_t>& block, int64_t shared_bytes, Start start) {
        const dim3 blocks = extents("grid", grid), threads = extents("block", block);
        const int shared = narrowed<int>("shared_bytes", shared_bytes);
        const int32_t device = common_device();
        if (!blocks.x || !blocks.y || !blocks.z) return;

        const torch::stable::accelerator::DeviceGuard guard(device);
        void* stream = nullptr;
        STD_TORCH_CHECK(!aoti_torch_get_current_cuda_stream(device, &stream), name_,
                        "(): PyTorch has no stream for GPU ", device);
        // Past 48 KiB, shared memory has to be asked for.
        if (shared > 48 * 1024) {
            check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared));
        }
        std::vector<void*> addresses;
        for (uint64_t& value : values_) addresses.push_back(&value);
        const auto on = static_cast<cudaStream_t>(stream);
        check(start == Start::cooperative
                  ? cudaLaunchCooperativeKernel(kernel, blocks, threads, addresses.data(), shared, on)
                  : cudaLaunchKernel(kernel, blocks, threads, addresses.data(), shared, on));
    }

  private:
    struct Placed {
        const char* parameter;
        int32_t device;  // -1 if it is no GPU
    };

    template <class... Words>
    void require(bool holds, const char* parameter, const Words&... words) const {
        STD_TORCH_CHECK(holds, name_, "(): argument '", parameter, "' ", words...);
    }

    void check(cudaError_t status) const {
        // Or PyTorch would find this error again after its own next launch.
        if (status != cudaSuccess) cudaGetLastError();
        STD_TORCH_CHECK(status == cudaSuccess, name_, "(): ", cudaGetErrorString(status));
    }

    template <class T>
    T narrowed(const char* parameter, int64_t value) const {
        T narrow = static_cast<T>(value);
        require(static_cast<int64_t>(narrow) == value && (narrow > 0) == (value > 0), parameter,
                "is out of range: ", value);
        return narrow;
    }

    dim3 extents(const char* parameter, const std::vector<int64_t>& given) const {
        require(given.size() >= 1 && given.size() <= 3, parameter, "must hold 1 to 3 numbers");
        auto axis = [&](size_t i) {
            return i < given.size() ? narrowed<unsigned>(parameter, given[i]) : 1;
        };
        return dim3(axis(0), axis(1), axis(2));
    }

    int32_t common_device() const {
        if (placed_.empty()) return torch::stable::accelerator::getCurrentDeviceIndex();
        for (const Placed& each : placed_) {
            require(each.device >= 0, each.parameter, "must be a CUDA tensor");
            require(each.device == placed_[0].device, each.parameter, "is on another GPU than '",
                    placed_[0].parameter, "'");
        }
        return placed_[0].device;
    }

    const char* name_;
    std::vector<uint64_t> values_;
    std::vector<Placed> placed_;
};

}  // namespace
