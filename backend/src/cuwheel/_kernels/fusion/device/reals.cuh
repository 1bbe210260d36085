namespace cw {

// Python's %: the result has the sign of the divisor.
template <class T>
__device__ T real_modulus(T x, T y) {
    const T rest = fmod(x, y);
    return rest == 0 ? copysign(T(0), y) : (rest < 0) != (y < 0) ? rest + y : rest;
}

// Python's //. floor(x / y) is wrong wherever the division rounds up to a whole number.
template <class T>
__device__ T real_quotient(T x, T y) {
    if (y == 0) return x / y;
    const T rest = fmod(x, y);
    const T nearly = (x - rest) / y - (rest != 0 && (rest < 0) != (y < 0));
    if (nearly == 0) return copysign(T(0), x / y);
    return floor(nearly) + (nearly - floor(nearly) > T(0.5f));
}

template <class T>
__device__ T clip(T x, T low, T high) {
    const T raised = x > low || x != x ? x : low;
    return raised < high || raised != raised ? raised : high;
}

// ptxas 13.0 turns a choice between the floats 1 and -0 into a comparison, which gives +0.
__device__ inline float choose_bits(bool condition, float x, float y) {
#ifdef __CUDA_ARCH__
    asm("{ .reg .pred p; setp.ne.u32 p, %2, 0; selp.b32 %0, %0, %1, p; }"
        : "+f"(x)
        : "f"(y), "r"(unsigned(condition)));
    return x;
#else
    return condition ? x : y;
#endif
}

// The commonest exponents are constants, so the compiler keeps one branch.
template <class T>
__device__ T power(T x, T y) {
    return y == 2 ? x * x : y == 3 ? x * x * x : pow(x, y);
}

}  // namespace cw
