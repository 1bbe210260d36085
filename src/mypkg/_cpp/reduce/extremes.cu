#include "check.hpp"
#include "detail/block_reduce.cuh"

namespace mypkg::detail {
namespace {

struct Widest {
  using Result = Extremes;
  __device__ static Extremes identity() { return {HUGE_VAL, -HUGE_VAL}; }
  __device__ static Extremes of(double value) { return {value, value}; }
  __device__ static Extremes combine(Extremes a, Extremes b) {
    // fmin and fmax would drop a NaN.
    if (isnan(a.low)) return a;
    if (isnan(b.low)) return b;
    return {fmin(a.low, b.low), fmax(a.high, b.high)};
  }
};

__global__ void extremes_kernel(const double* values, std::size_t size, Extremes* partials) {
  block_reduce<Widest>(values, size, partials);
}

}  // namespace

void launch_extremes(const double* values, std::size_t size, Extremes* partials) {
  extremes_kernel<<<kBlocks, kThreads>>>(values, size, partials);
  check(cudaGetLastError());
}

}  // namespace mypkg::detail
