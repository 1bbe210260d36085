#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "detail/real.cuh"

__global__ void saxpy(float a, const float* __restrict__ x, float* y, int n) {
    if (int i = thread_index(); i < n) y[i] += a * x[i];
}

template <typename T, int Step>
__global__ void count(T* out, T start, bool down) {
    int i = thread_index();
    out[i] = float(start) + (down ? -Step : Step) * i;
}
template __global__ void count<__half, 2>(__half*, __half, bool);
template __global__ void count<__nv_bfloat16, 1>(__nv_bfloat16*, __nv_bfloat16, bool);

namespace math {
__global__ void fill(real* out, real lambda) { out[thread_index()] = lambda; }
__global__ void fill(long long* out, unsigned char block) { out[thread_index()] = block; }
}  // namespace math
