// A light kernel needs all 2,048 threads of a multiprocessor to keep memory busy, which leaves 32
// registers for each. GPUs that run fewer threads have enough registers anyway.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000 || __CUDA_ARCH__ == 1030
#define CW_LIGHT __launch_bounds__(128, 16)
#else
#define CW_LIGHT
#endif

namespace cw {

// Where the elements of N arrays lie. A launch covers at most 2^30 of them.
template <int N>
struct Layout {
    unsigned long long aligned;  // a bit for each array that moves in whole packs
    unsigned plain_threads;      // the first of the threads, which may take the quick way
    unsigned threads, axes, row_length;
    unsigned thread_step, lane_step;  // along a row, in elements
    struct Axis {
        unsigned extent, multiplier, shift;  // the last two divide by the first
        long long strides[N];

        // Divides `rest` by the extent, and returns the remainder.
        __device__ unsigned split(unsigned& rest) const {
            const unsigned whole = rest;
            rest = __umulhi(2 * whole, multiplier) >> shift;
            return whole - rest * extent;
        }
    } axis[8];  // the row, counted in threads; the outermost axis; those between
};

template <bool IsShort> struct Word { using Type = unsigned; };
template <> struct Word<true> { using Type = unsigned short; };

// One thread's elements of one array. As words, they need not be unpacked until they are used,
// so the loads of all arrays are under way together.
template <class T, int Lanes, int Size = sizeof(T) * Lanes>
struct __attribute__((aligned(Size < 16 ? Size : 16), may_alias)) Pack {
    typename Word<(Size < 4)>::Type words[(Size + 3) / 4];

    __device__ T get(int lane) const {
        T value;
        memcpy(static_cast<void*>(&value), reinterpret_cast<const T*>(words) + lane, sizeof(T));
        return value;
    }
    __device__ void set(int lane, T value) {
        memcpy(reinterpret_cast<char*>(words) + lane * sizeof(T), &value, sizeof(T));
    }
};

// The quick way: at most two axes, and a whole aligned pack of every array.
template <int N, int Lanes>
struct PlainThread {
    const Layout<N>& layout;
    unsigned row, column;

    __device__ PlainThread(const Layout<N>& layout, unsigned index)
        : layout(layout), row(index), column(layout.axis[0].split(row) * Lanes) {}

    template <class T>
    __device__ Pack<T, Lanes> load(int array, const T* data) const {
        return *reinterpret_cast<const Pack<T, Lanes>*>(data + offset(array));
    }
    template <class T>
    __device__ void store(int array, T* data, Pack<T, Lanes> pack) const {
        *reinterpret_cast<Pack<T, Lanes>*>(data + offset(array)) = pack;
    }
    __device__ long long offset(int array) const {
        return row * layout.axis[1].strides[array] + column;
    }
};

// Any strides, and the end of a row. An array that a launch leaves out is a null pointer.
template <int N, int Lanes>
struct StridedThread {
    const Layout<N>& layout;
    long long row[N] = {};
    unsigned column;
    unsigned long long aligned;

    __device__ StridedThread(const Layout<N>& layout, unsigned index) : layout(layout) {
        column = layout.axis[0].split(index) * layout.thread_step;
#pragma unroll 1
        for (unsigned a = 2; a < layout.axes; a++) advance(a, layout.axis[a].split(index));
        advance(1, index);
        aligned = column + Lanes <= layout.row_length ? layout.aligned : 0;
    }

    template <class T>
    __device__ Pack<T, Lanes> load(int array, const T* data) const {
        if (aligned >> array & 1) {
            return *reinterpret_cast<const Pack<T, Lanes>*>(data + row[array] + column);
        }
        Pack<T, Lanes> pack = {};
        each_lane(array, data, [&](int lane, const T* at) { pack.set(lane, *at); });
        return pack;
    }

    template <class T>
    __device__ void store(int array, T* data, Pack<T, Lanes> pack) const {
        if (aligned >> array & 1) {
            *reinterpret_cast<Pack<T, Lanes>*>(data + row[array] + column) = pack;
            return;
        }
        each_lane(array, data, [&](int lane, T* at) { *at = pack.get(lane); });
    }

    __device__ void advance(unsigned axis, unsigned steps) {
        for (int i = 0; i < N; i++) row[i] += steps * layout.axis[axis].strides[i];
    }

    template <class T, class Visit>
    __device__ void each_lane(int array, T* data, Visit visit) const {
        if (!data) return;
        const long long stride = layout.axis[0].strides[array];
        T* at = data + row[array] + column * stride;
#pragma unroll
        for (int lane = 0; lane < Lanes; lane++, at += layout.lane_step * stride) {
            if (column + lane * layout.lane_step < layout.row_length) visit(lane, at);
        }
    }
};

template <int Lanes, int N, class Work>
__device__ __forceinline__ void in_each_thread(const Layout<N>& layout, Work work) {
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < layout.plain_threads) {
        work(PlainThread<N, Lanes>(layout, index));
    } else if (index < layout.threads) {
        work(StridedThread<N, Lanes>(layout, index));
    }
}

}  // namespace cw
