// One file with few headers, since each compile against PyTorch is slow.
#include <ATen/Dispatch.h>
#include <ATen/TensorOperators.h>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/sum.h>
#include <ATen/ops/zeros.h>
#include <c10/cuda/CUDAGuard.h>

#include "helpers.cuh"

template <typename T>
__global__ void scale_kernel(const T* x, T* out, float factor, int64_t n) {
    int64_t i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
    if (i < n) out[i] = x[i] * factor;
}

at::Tensor scale(at::Tensor x, float factor) {
    const c10::cuda::OptionalCUDAGuard guard(x.is_cuda() ? std::optional(x.device()) : std::nullopt);
    auto stream = at::cuda::getCurrentCUDAStream();
    auto out = at::empty_like(x);
    AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "scale", [&] {
        scale_kernel<<<(x.numel() + 255) / 256, 256, 0, stream>>>(
            x.data_ptr<scalar_t>(), out.data_ptr<scalar_t>(), factor, x.numel());
    });
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}

using Bias = std::optional<at::Tensor>;
#define DEFINE_AFFINE(name) \
    at::Tensor name(const at::Tensor& x, const at::Scalar& lambda, const Bias& bias)

DEFINE_AFFINE(affine) { return bias ? x * lambda + *bias : x * lambda; }

void fill(at::Tensor& out, at::Scalar value) { out.fill_(value); }

at::Tensor& twice_(at::Tensor& self) { return self.mul_(2); }

// Like a launch, this goes past PyTorch, so no tracer sees it.
void square_into(at::Tensor out, const at::Tensor& x, int offset) {
    for (int64_t i = 0; i < x.numel(); i++) {
        out.data_ptr<float>()[i] = x.data_ptr<float>()[i] * x.data_ptr<float>()[i] + offset;
    }
}

at::Tensor square(const at::Tensor& x) {
    auto out = at::empty_like(x);
    square_into(out, x, 0);
    return out;
}

void grow(const at::Tensor& x) { x.resize_({x.numel() + 1}); }

at::Tensor total(const at::Tensor& x, at::OptionalIntArrayRef dims, bool keep,
                 std::optional<at::ScalarType> dtype) {
    return at::sum(x, dims, keep, dtype);
}

at::Tensor zeros(at::IntArrayRef shape, at::Device device) { return make_zeros(shape, device); }

std::vector<at::Tensor> reversed(at::TensorList tensors) { return {tensors.rbegin(), tensors.rend()}; }

auto describe(const at::Tensor& x, std::string_view prefix, const std::string& suffix) {
    return std::make_tuple(std::string(prefix) + x.toString() + suffix, x.sizes().vec(),
                           x.scalar_type(), x.device(), x.sum().item());
}

std::tuple<int8_t, int, uint64_t, long long, double, bool> numbers(
    at::Tensor, int8_t tiny, int plain, size_t size, long long wide, double real, bool flag) {
    return {tiny, plain, size, wide, real, flag};
}

std::pair<at::Tensor, std::optional<int64_t>> nested(
    std::vector<std::optional<at::Tensor>> maybe, std::pair<int64_t, std::vector<bool>> choice) {
    auto& chosen = maybe.at(choice.first);
    if (!chosen) return {at::Tensor(), std::nullopt};
    return {*chosen, choice.second.size()};
}

at::Tensor fail(const at::Tensor& x, int kind) {
    TORCH_CHECK(kind != 0, "plain failure");
    TORCH_CHECK_VALUE(kind != 1, "wrong value");
    TORCH_CHECK_INDEX(kind != 2, "wrong index");
    if (kind == 3) throw std::runtime_error("standard failure");
    throw kind;
}

namespace outer::inner {
at::Tensor shift(const at::Tensor& x, int64_t by) { return x + by; }
at::Tensor shift(const at::Tensor& x, const at::Tensor& by) { return x + by; }
}  // namespace outer::inner

extern "C" int64_t größe(const at::Tensor& x) { return x.numel(); }

std::string _private(const at::Tensor&) { return "bound all the same"; }

at::Tensor on_stream(const at::Tensor& x, cudaStream_t stream) { return x; }

namespace mine {
struct Tensor {
    int rank;
};
int rank_of(Tensor tensor) { return tensor.rank; }
}  // namespace mine

struct Layer {
    at::Tensor forward(const at::Tensor& x);
};
at::Tensor Layer::forward(const at::Tensor& x) { return x; }

[[maybe_unused]] static at::Tensor hidden(const at::Tensor& x) { return x; }

// at::Tensor commented_out(at::Tensor x) { return x; }
#if 0
at::Tensor disabled(at::Tensor x) { return x; }
#endif

#ifdef NDEBUG
#error "load must keep assert, as load_inline does"
#endif
