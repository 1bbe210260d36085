#pragma once

__device__ inline int thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
