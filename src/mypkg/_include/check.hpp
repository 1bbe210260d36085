#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

namespace mypkg {

// Cython and pybind11 both turn this exception into Python's RuntimeError.
inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report this error again.
  int driver = 0;
  cudaDriverGetVersion(&driver);
  // The runtime's own words for a missing driver are "driver version is insufficient".
  std::string cause = driver == 0 ? "no NVIDIA driver is installed" : cudaGetErrorString(status);
  throw std::runtime_error("mypkg cannot use the GPU: " + cause + " (" + cudaGetErrorName(status) +
                           ")");
}

}  // namespace mypkg
