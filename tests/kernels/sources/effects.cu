// Kernels that do more, or less, than their signatures say.
#include <cooperative_groups.h>
#include <cuda_bf16.h>

namespace cg = cooperative_groups;

struct Filter {
    short taps[2];
    int shift : 5;
    bool on : 1;
    __nv_bfloat16 gain;
};
struct Pair {
    float *from, *to;
};

__constant__ float weights[2][2];
__constant__ int offset = 3;
const __constant__ int fixed[] = {1, 2};
__device__ unsigned long long launches;
__managed__ double shared_with_host;
__device__ const float* table;
namespace audio {
static __constant__ Filter filter;
}

__global__ void use_variables(float* y, int i) {
    y[0] = weights[i][0] + offset + fixed[i], y[1] = table[i] + shared_with_host;
    y[2] = audio::filter.taps[i] * audio::filter.shift * __bfloat162float(audio::filter.gain);
    atomicAdd(&launches, 1);
}

__device__ __noinline__ void wait_for_all() { cg::this_grid().sync(); }

__global__ void reverse(float* x) {
    const cg::grid_group grid = cg::this_grid();
    const float other = x[grid.size() - 1 - grid.thread_rank()];
    wait_for_all();
    x[grid.thread_rank()] = other;
}

__global__ void ranks(float* x) { atomicAdd(x + cg::this_grid().thread_rank(), 1); }

__device__ __noinline__ void clear(float* x) { *x = 0; }

__global__ void gather(float* x, int* index, float* y) { y[index[threadIdx.x]] = x[threadIdx.x]; }
__global__ void in_struct(Pair pair) { pair.to[threadIdx.x] = pair.from[threadIdx.x]; }
__global__ void either(float* a, float* b, int which) { (which ? a : b)[0] = a[1] + b[1]; }
__global__ void by_call(float* x, float* y) { y[0] = x[1], clear(x); }
__global__ void by_atomic(float* x, float* y) { y[0] = x[1], atomicAdd(x, 1); }
__global__ void by_asm(float* x, float* y) {
    y[0] = x[1];
    asm volatile("{ .reg .u64 at; cvta.to.global.u64 at, %0; st.global.f32 [at], 0f00000000; }" ::"l"(x));
}
__global__ void by_index(Pair pair, int which) { (&pair.from)[which][0] = pair.from[1]; }
__global__ void by_table(float** rows, float* y) { rows[1][0] = y[0] = rows[0][0]; }
__global__ void from_table(const long long* rows, float* y) { y[0] = *(const float*)rows[1]; }
__device__ __noinline__ void count() { launches++; }
__global__ void counted(float* y) { y[0] = 1, count(); }
__global__ void looked_up(float* x, float* y) {
    __shared__ float tile[32];
    tile[threadIdx.x] = sin(double(x[threadIdx.x])) + launches;
    __syncthreads();
    y[threadIdx.x] = tile[31 - threadIdx.x];
}
__global__ void for_another_arch(float* x) {
#if __CUDA_ARCH__ < 800
    x[0] = 1;
#endif
}
