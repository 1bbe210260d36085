// A kernel module: each __global__ function here and in _cpp/ops/ is a handle in mypkg._ops.
// They take arrays that are already on the GPU: _ops.saxpy[blocks, 256](2.0, x, y, n)
#include "grid.cuh"

__global__ void saxpy(float a, const float* x, float* y, int n) {
  for (auto i = mypkg::first_index(); i < n; i += mypkg::grid_size()) y[i] += a * x[i];
}
