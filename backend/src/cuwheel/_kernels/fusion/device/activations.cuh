namespace cw {

// Two instructions that the GPU has, without the further ones that would keep subnormal results.
#ifdef __CUDA_ARCH__
__device__ inline float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
__device__ inline float quick_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
#else
__device__ inline float quick_exp2(float x) { return exp2f(x); }
__device__ inline float quick_reciprocal(float x) { return 1 / x; }
#endif

template <class T>
__device__ T sigmoid(T x) {
    return 1 / (1 + exp(-x));
}

__device__ inline float sigmoid(float x) { return quick_reciprocal(1 + expf(-x)); }

template <class T>
__device__ T normal_cdf(T x) {
    return erfc(-x / sqrt(T(2))) / 2;
}

// With erff, a half's GELU takes longer to compute than to move. The polynomial is a weighted
// minimax fit of log2(cdf(-t)) on [0, 6], and falls for ever after. The cdf is within 5e-7.
__device__ inline float normal_cdf(float x) {
    const float t = fabsf(x);
    float p = -6.151145e-7f;
    p = fmaf(p, t, 3.598007e-5f);
    p = fmaf(p, t, -7.4631226e-4f);
    p = fmaf(p, t, 7.930835e-3f);
    p = fmaf(p, t, -5.3117353e-2f);
    p = fmaf(p, t, -0.45901018f);
    p = fmaf(p, t, -1.1511252f);
    const float tail = quick_exp2(fmaf(p, t, -1));
    return x < 0 ? tail : 1 - tail;
}

}  // namespace cw
