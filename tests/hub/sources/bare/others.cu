#include "detail/real.cuh"

static __global__ void reverse(const float4* in, void* out, size_t größe) {
    extern __shared__ float4 staged[];
    for (size_t i = threadIdx.x; i < größe; i += blockDim.x) staged[i] = in[i];
    __syncthreads();
    for (size_t i = threadIdx.x; i < größe; i += blockDim.x) {
        static_cast<float4*>(out)[i] = staged[größe - 1 - i];
    }
}

namespace {
__global__ void idle() {}
}  // namespace

extern "C" __global__ void answer(int* out) { *out = ANSWER; }
