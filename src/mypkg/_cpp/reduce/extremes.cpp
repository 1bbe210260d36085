#include <algorithm>
#include <cmath>

#include "detail/partials.hpp"
#include "device_array.hpp"

mypkg::Extremes mypkg::extremes_of(const double* values, std::size_t size) {
  DeviceArray<double> input(values, size);
  DeviceArray<Extremes> partials(detail::kBlocks);
  detail::launch_extremes(input.data(), size, partials.data());
  Extremes blocks[detail::kBlocks];
  partials.copy_to(blocks);
  Extremes all = blocks[0];
  for (Extremes each : blocks) {
    if (std::isnan(each.low)) return each;
    all = {std::min(all.low, each.low), std::max(all.high, each.high)};
  }
  return all;
}
