#include "check.hpp"
#include "detail/block_reduce.cuh"

namespace mypkg::detail {
namespace {

struct Sum {
  using Result = double;
  __device__ static double identity() { return 0; }
  __device__ static double of(double value) { return value; }
  __device__ static double combine(double a, double b) { return a + b; }
};

__global__ void sum_kernel(const double* values, std::size_t size, double* partials) {
  block_reduce<Sum>(values, size, partials);
}

}  // namespace

void launch_sum(const double* values, std::size_t size, double* partials) {
  sum_kernel<<<kBlocks, kThreads>>>(values, size, partials);
  check(cudaGetLastError());
}

}  // namespace mypkg::detail
