#include "detail/partials.hpp"
#include "device_array.hpp"

double mypkg::sum_of(const double* values, std::size_t size) {
  DeviceArray<double> input(values, size), partials(detail::kBlocks);
  detail::launch_sum(input.data(), size, partials.data());
  double sums[detail::kBlocks], sum = 0;
  partials.copy_to(sums);
  for (double each : sums) sum += each;
  return sum;
}
