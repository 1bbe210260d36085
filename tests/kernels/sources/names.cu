// Ways to declare a kernel that no pattern over the text could follow.
#include <cuda_fp16.h>

typedef float real;
using Input = const real* __restrict__;
#define KERNEL(name, type) __global__ void __launch_bounds__(128) fill_##name(type* out, type value) {}

KERNEL(doubles, double)
// __global__ void commented_out(int x) {}
#if 0
__global__ void disabled(int x) {}
#endif

__device__ __noinline__ float twice(float x) { return 2 * x; }
__global__ void saxpy(real a, Input x, real* const y, int n) { y[n] = twice(a * x[n]); }

static __global__ void file_local(int* x) {}
extern "C" __global__ void unmangled(unsigned long long n) {}
__global__ void declared_twice(int* first);
__global__ void declared_twice(int* second) {}

namespace outer::inner {
__global__ void nested(short depth) {}
namespace {
__global__ void hidden(int* x) {}
}
}
namespace left {
__global__ void twin(int l) {}
}
namespace right {
__global__ void twin(int r) {}
}

__global__ void scale(const float* x, int n) {}
__global__ void scale(const double* x, int n) {}
__global__ void touch(const int* x) {}
__global__ void touch(int* x) {}

template <class T, int N> __global__ void tile(T* x) {}
template __global__ void tile<float, 4>(float*);
template __global__ void tile<__half, -8>(__half*);
template <class... T> __global__ void pack(T... values) {}
void instantiate_by_use() { pack<<<1, 1>>>(1, 2.0f); }
template <class T> __global__ void never_instantiated(T* x) {}

struct Pair {
    int from, count, _hidden;
};
__global__ void lambda(int in, float is, int, int größe, Pair self) {}
__global__ void PTX() {}
__global__ void tuple() {}
__global__ void _private(int* x) {}
__global__ void _rt() {}
