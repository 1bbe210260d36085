#pragma once

namespace mypkg {

// A loop from first_index() in steps of grid_size() covers an array with a grid of any size.
__device__ inline long long first_index() { return 1LL * blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline long long grid_size() { return 1LL * gridDim.x * blockDim.x; }

}  // namespace mypkg
