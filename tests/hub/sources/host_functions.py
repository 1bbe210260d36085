raise SystemExit("an export must never run this file")

CUDA_SRC = r"""
#include <ATen/TensorOperators.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/full.h>
#include <c10/cuda/CUDAStream.h>
#ifdef WITH_EVERY_HEADER  // Which takes nvcc minutes.
#include <torch/extension.h>
#endif

__global__ void scale_kernel(const float* x, float* out, float factor, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = x[i] * factor;
}

void scale_into(at::Tensor& out, const at::Tensor& x, float factor) {
    scale_kernel<<<(x.numel() + 255) / 256, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<float>(), out.data_ptr<float>(), factor, x.numel());
}

at::Tensor scale(at::Tensor x, double factor) {
    auto out = at::empty_like(x);
    scale_into(out, x, factor);
    return out;
}

void copy(const at::Tensor from, at::Tensor to) { to.copy_(from); }

at::Tensor& twice_(at::Tensor& self) { return self.mul_(2); }

namespace shapes {
std::pair<at::Tensor, int> ramp(at::IntArrayRef shape, int start, std::optional<short> step,
                                std::optional<at::ScalarType> dtype, std::string_view name) {
    auto options = at::TensorOptions().dtype(dtype);
    return {at::full(shape, start + step.value_or(0), options), name.size()};
}
}  // namespace shapes

std::vector<at::Tensor> mix(std::vector<at::Tensor> all, const std::optional<at::Tensor>& bias,
                            at::Scalar by, at::OptionalIntArrayRef dims, bool flag) {
    return {all.at(0).sum(dims, flag) * by + bias.value_or(all.at(1))};
}
"""
