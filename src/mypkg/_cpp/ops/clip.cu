#include "grid.cuh"

template <typename T>
__global__ void clip(T* values, T low, T high, long long n) {
  for (auto i = mypkg::first_index(); i < n; i += mypkg::grid_size()) {
    values[i] = values[i] < low ? low : values[i] > high ? high : values[i];
  }
}

// These become _ops.clip_float and _ops.clip_double.
template __global__ void clip<float>(float*, float, float, long long);
template __global__ void clip<double>(double*, double, double, long long);
