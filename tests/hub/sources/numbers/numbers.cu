// Bare kernels, whose only headers of PyTorch come through one of the user's own.
#include <cooperative_groups.h>

#include "numbers.cuh"

// `x` is only read, though it is not const.
__global__ void widen(float* out, bf16* x, const at::Half* y, c10::Half by) {
    out[threadIdx.x] = float(x[threadIdx.x]) + float(y[threadIdx.x]) * float(by);
}

__global__ void narrow(c10::Float8_e4m3fn* out, const c10::Float8_e5m2* x) {
    out[threadIdx.x] = float(x[threadIdx.x]);
}
__global__ void narrow(c10::Float8_e4m3fnuz* out, const c10::Float8_e5m2* x) {
    out[threadIdx.x] = float(x[threadIdx.x]);
}

namespace mine {
struct Half {
    unsigned short x;
};
}  // namespace mine
__global__ void own(mine::Half* out) { out->x = 1; }

__global__ void rotate(int* x) {
    int next = x[(blockIdx.x + 1) % gridDim.x];
    cooperative_groups::this_grid().sync();
    x[blockIdx.x] = next;
}
