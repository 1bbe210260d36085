#pragma once

#include "detail/partials.hpp"

namespace mypkg::detail {

// Op has a type Result, and the functions identity(), of(value) and combine(a, b).
template <typename Op>
__device__ void block_reduce(const double* values, std::size_t size, typename Op::Result* partials) {
  __shared__ typename Op::Result shared[kThreads];
  auto mine = Op::identity();
  for (std::size_t i = blockIdx.x * kThreads + threadIdx.x; i < size; i += kBlocks * kThreads) {
    mine = Op::combine(mine, Op::of(values[i]));
  }
  shared[threadIdx.x] = mine;
  for (unsigned half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) {
      shared[threadIdx.x] = Op::combine(shared[threadIdx.x], shared[threadIdx.x + half]);
    }
  }
  if (threadIdx.x == 0) partials[blockIdx.x] = shared[0];
}

}  // namespace mypkg::detail
