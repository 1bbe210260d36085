// CUDA's sinf, cosf and tanf reduce a large argument in 64-bit floating point. These do not.
namespace cw {

template <class T> __device__ T sine(T x) { return sin(x); }
template <class T> __device__ T cosine(T x) { return cos(x); }
template <class T> __device__ T tangent(T x) { return tan(x); }

// x as a number of quarter turns, and the sine and cosine of the rest, which is within pi / 4.
struct Angle {
    unsigned quarters = 0;
    float sine, cosine;

    __device__ explicit Angle(float x) {
        const float r = fabsf(x) < 65536 ? near(x) : isfinite(x) ? far(x) : NAN, z = r * r;
        sine = r * (1 + z * (-1 / 6.f + z * (1 / 120.f + z * (-1 / 5040.f + z * (1 / 362880.f)))));
        const float high = -1 / 720.f + z * (1 / 40320.f - z * (1 / 3628800.f));
        cosine = 1 + z * (-0.5f + z * (1 / 24.f + z * high));
    }

    __device__ float sine_after(unsigned more_quarters) const {
        const unsigned all = quarters + more_quarters;
        return (all & 1 ? cosine : sine) * (all & 2 ? -1 : 1);
    }

  private:
    // The three constants sum to pi / 2.
    __device__ float near(float x) {
        const float n = rintf(x * 0.63661977f);
        quarters = static_cast<int>(n);
        if (n == 0) return x;
        return fmaf(-n, -1.7151245e-15f, fmaf(-n, -4.371139e-08f, fmaf(-n, 1.5707964f, x)));
    }

    // Multiplies by the 96 bits of 2 / pi that give neither whole turns nor next to nothing.
    __device__ float far(float x) {
        static const unsigned digits[] = {
            0, 0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab};
        int exponent;
        const unsigned long long mantissa = frexpf(fabsf(x), &exponent) * 0x1p24f;
        const unsigned* from = digits + (exponent + 6) / 32;
        const auto product = [&](int word) {
            const unsigned long long pair = 1ull * from[word] << 32 | from[word + 1];
            return mantissa * static_cast<unsigned>(pair >> (32 - (exponent + 6) % 32));
        };
        unsigned long long turn = (product(0) << 32) + product(1) + (product(2) >> 32);
        if (x < 0) turn = 0 - turn;
        quarters = (turn + (1ull << 61)) >> 62;
        return static_cast<long long>(turn << 2) * (1.5707964f * 0x1p-64f);
    }
};

__device__ inline float sine(float x) { return Angle(x).sine_after(0); }
__device__ inline float cosine(float x) { return Angle(x).sine_after(1); }
__device__ inline float tangent(float x) {
    const Angle angle(x);
    return angle.sine_after(0) / angle.sine_after(1);
}

}  // namespace cw
