// A kernel for each kind of parameter. On a GPU, the echo kernels copy what they received.
#include <cstdint>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

__global__ void nothing() {}

__global__ void integers(int8_t i8, uint8_t u8, int16_t i16, uint16_t u16, int32_t i32, uint32_t u32,
                         int64_t i64, uint64_t u64, __int128 i128, unsigned __int128 u128) {}

__global__ void echo_reals(double* out, __half f16, __nv_bfloat16 bf16, float f32, double f64) {
    out[0] = __half2float(f16), out[1] = __bfloat162float(bf16), out[2] = f32, out[3] = f64;
}

enum class Mode : unsigned char { fast, exact = 200 };
__global__ void switches(bool flag, Mode mode) {}

struct Base {
    char tag;
};
struct Range {
    short low, high;
};
struct Job : Base {
    double scale;
    const float* data;
    int steps[2][2];
    Range range;
    unsigned level : 3;
    int shift : 7;
    union {
        int whole;
        float real;
    } either;
};
struct alignas(64) Wide {
    int value;
};

__global__ void echo_structs(double* out, char pad, const __grid_constant__ Job job, Wide wide,
                             float4 four) {
    double got[] = {double(pad),       double(job.tag),        job.scale,
                    job.data[1],       double(job.steps[1][0]), double(job.range.high),
                    double(job.level), double(job.shift),      job.either.real,
                    double(wide.value), four.w};
    for (int i = 0; i < 11; i++) out[i] = got[i];
}

__global__ void pointers(const void* any, const char* text, float4* vectors, float2* pairs,
                         __half* halves, Job* jobs, float** rows, bool* mask) {}

__global__ void widen(const __nv_bfloat16* x, float* y) {
    y[threadIdx.x] = __bfloat162float(x[threadIdx.x]);
}

__global__ void through_shared(float* y, int last) {
    extern __shared__ float buffer[];
    buffer[last] = 7;
    __syncthreads();
    y[0] = buffer[last];
}

// Takes long enough that a reader who does not wait for it sees the old values.
__global__ void slow_copy(const float* x, float* y, long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
    y[threadIdx.x] = x[threadIdx.x];
}
