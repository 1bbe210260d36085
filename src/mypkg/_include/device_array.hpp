#pragma once

#include <cstddef>

#include "check.hpp"

namespace mypkg {

// Owns an array in the GPU's memory.
template <typename T>
class DeviceArray {
 public:
  explicit DeviceArray(std::size_t size) : bytes_(size * sizeof(T)) {
    check(cudaMalloc(reinterpret_cast<void**>(&data_), bytes_));
  }
  DeviceArray(const T* host, std::size_t size) : DeviceArray(size) {
    check(cudaMemcpy(data_, host, bytes_, cudaMemcpyHostToDevice));
  }
  DeviceArray(const DeviceArray&) = delete;
  DeviceArray& operator=(const DeviceArray&) = delete;
  ~DeviceArray() { cudaFree(data_); }

  T* data() const { return data_; }
  void clear() { check(cudaMemset(data_, 0, bytes_)); }
  void copy_to(T* host) const { check(cudaMemcpy(host, data_, bytes_, cudaMemcpyDeviceToHost)); }

 private:
  T* data_ = nullptr;
  std::size_t bytes_;
};

}  // namespace mypkg
