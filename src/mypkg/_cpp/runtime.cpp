#include "runtime.hpp"

#include "check.hpp"

int mypkg::runtime_version() {
  int version = 0;
  check(cudaRuntimeGetVersion(&version));
  return version;
}
