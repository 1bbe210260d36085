#pragma once

#include <cstddef>

#include "reduce.hpp"

// Each block reduces its share on the GPU, and the host combines the blocks' results in order.
// Unlike atomics, that gives the same sum on every run.
namespace mypkg::detail {

constexpr unsigned kThreads = 256;
constexpr unsigned kBlocks = 512;

// Both take pointers to the GPU's memory, and write kBlocks results.
void launch_sum(const double* values, std::size_t size, double* partials);
void launch_extremes(const double* values, std::size_t size, Extremes* partials);

}  // namespace mypkg::detail
