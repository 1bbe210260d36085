#include "histogram.hpp"

#include "device_array.hpp"

namespace {

using Count = unsigned long long;  // The 64-bit type that atomicAdd takes.
constexpr unsigned kThreads = 256;
constexpr unsigned kBlocks = 512;

__global__ void count_kernel(const double* values, std::size_t size, const double* edges,
                             std::size_t bins, Count* counts) {
  for (std::size_t i = blockIdx.x * kThreads + threadIdx.x; i < size; i += kBlocks * kThreads) {
    const double value = values[i];
    if (!(value >= edges[0] && value <= edges[bins])) continue;
    // A search, since dividing by the width can round a value on an edge into the wrong bin.
    std::size_t low = 0, high = bins;
    while (high - low > 1) {
      const std::size_t middle = low + (high - low) / 2;
      (value < edges[middle] ? high : low) = middle;
    }
    atomicAdd(&counts[low], Count{1});
  }
}

}  // namespace

void mypkg::count_into_bins(const double* values, std::size_t size, const double* edges,
                            std::size_t bins, std::int64_t* counts) {
  DeviceArray<double> input(values, size), limits(edges, bins + 1);
  DeviceArray<Count> output(bins);
  output.clear();
  count_kernel<<<kBlocks, kThreads>>>(input.data(), size, limits.data(), bins, output.data());
  check(cudaGetLastError());
  output.copy_to(reinterpret_cast<Count*>(counts));
}
