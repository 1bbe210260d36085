// Integer arithmetic as NumPy does it: overflow wraps, and no operand is undefined.
namespace cw {

__device__ inline unsigned bits(int x) { return x; }
__device__ inline unsigned long long bits(long long x) { return x; }

template <class T>
__device__ T quotient(T x, T y) {
    if (y == 0) return 0;
    if (y == -1) return 0 - bits(x);
    return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

template <class T>
__device__ T modulus(T x, T y) {
    return y == 0 ? 0 : bits(x) - bits(quotient(x, y)) * bits(y);
}

template <class T>
__device__ T integer_power(T x, T y) {
    if (y < 0 && x != 1 && x != -1) return 0;
    auto result = bits(T(1));
    for (auto base = bits(x), rest = bits(y); rest; rest >>= 1, base *= base) {
        if (rest & 1) result *= base;
    }
    return result;
}

template <class T>
__device__ T shift_left(T x, T count) {
    return bits(count) < 8 * sizeof(T) ? bits(x) << count : 0;
}

template <class T>
__device__ T shift_right(T x, T count) {
    return x >> (bits(count) < 8 * sizeof(T) ? count : 8 * sizeof(T) - 1);
}

// C++ leaves NaN and what is out of range undefined. Here they give 0 and the nearest integer.
template <class To, class T>
__device__ To saturate(T x) {
    const To most = ~bits(To(0)) >> 1;
    return x != x ? 0 : x >= T(most) ? most : x <= -T(most) ? -most - 1 : To(x);
}

}  // namespace cw
