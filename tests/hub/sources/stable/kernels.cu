// As on the Hub: PyTorch's stable ABI, with the registration in a .cpp of another name.
#include "kernels.h"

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

void not_registered(Tensor&) {}
