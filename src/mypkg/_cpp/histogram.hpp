#pragma once

#include <cstddef>
#include <cstdint>

namespace mypkg {

// All arrays are in the host's memory; edges has bins + 1 ascending values. A bin holds its left
// edge, and the last bin its right edge too. Values outside the edges, and NaN, are not counted.
void count_into_bins(const double* values, std::size_t size, const double* edges, std::size_t bins,
                     std::int64_t* counts);

}  // namespace mypkg
