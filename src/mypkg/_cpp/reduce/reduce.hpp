#pragma once

#include <cstddef>

namespace mypkg {

struct Extremes {
  double low;
  double high;
};

// Both take values in the host's memory.
double sum_of(const double* values, std::size_t size);
Extremes extremes_of(const double* values, std::size_t size);

}  // namespace mypkg
