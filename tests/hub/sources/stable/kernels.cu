// As on the Hub: PyTorch's stable ABI, with the registration in a .cpp of another name.
#include "kernels.h"

#include <cuda_fp16.h>
#include <torch/csrc/stable/accelerator.h>

__global__ void add_kernel(float* out, const float* x, float by, int n) {
    if (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n) out[i] = x[i] + by;
}

// The loop serves the tests that have no GPU.
void add(Tensor& out, Tensor const& x, float by) {
    STD_TORCH_CHECK(out.numel() == x.numel(), "the sizes differ");
    auto *to = static_cast<float*>(out.data_ptr()), *from = static_cast<float*>(x.data_ptr());
    if (!x.is_cuda()) {
        for (int64_t i = 0; i < x.numel(); i++) to[i] = from[i] + by;
        return;
    }
    void* stream = nullptr;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(x.get_device_index(), &stream));
    add_kernel<<<(x.numel() + 255) / 256, 256, 0, cudaStream_t(stream)>>>(to, from, by, x.numel());
}

// Only the binding's schemas tell that these write.
void count(Tensor const& x, std::optional<Tensor> const& extra, std::vector<Tensor> const& all) {
    for (Tensor each : all) add(each, each, 1);
    if (auto each = extra) add(*each, x, 10);
}

Tensor add_into(Tensor x, Tensor out) {
    add(out, x, 1);
    return out;
}

// As the builder compiles: with its macros, extended lambdas, and the operators of __half.
#if !defined(CUDA_KERNEL) || !defined(USE_CUDA) || !defined(__CUDACC_EXTENDED_LAMBDA__)
#error "these are not the builder's flags"
#endif
__device__ __half twice(__half x) { return x + x; }

void not_registered(Tensor&) {}
