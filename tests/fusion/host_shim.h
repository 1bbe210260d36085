// What generated kernels need of CUDA, so that a host compiler can build and run them unchanged.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <string.h>

#include <utility>

static struct { unsigned x; } blockIdx, blockDim, threadIdx;

inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
template <class T> T rsqrt(T x) { return 1 / sqrt(x); }

struct Launch {
    unsigned blocks, threads;
    const char* const* arguments;
    const int* sizes;
};

template <class T> T argument(const char* bytes) {
    T value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

// Threads run last to first, so that a kernel cannot count on their order.
template <class... T, size_t... I>
bool run(void (*kernel)(T...), const Launch& launch, std::index_sequence<I...>) {
    if (((launch.sizes[I] != sizeof(T)) || ...)) return false;
    blockDim.x = launch.threads;
    for (blockIdx.x = launch.blocks; blockIdx.x--;) {
        for (threadIdx.x = launch.threads; threadIdx.x--;) kernel(argument<T>(launch.arguments[I])...);
    }
    return true;
}

template <class... T> bool run(void (*kernel)(T...), const Launch& launch) {
    return run(kernel, launch, std::index_sequence_for<T...>());
}
