namespace cw {

// Where the elements of N arrays lie. A launch covers at most 2^30 of them.
template <int N>
struct Layout {
    unsigned long long aligned;  // a bit for each array that moves in whole packs
    unsigned threads, axes, row_length;
    unsigned thread_step, lane_step;  // along a row, in elements
    struct Axis {
        unsigned extent, multiplier, shift;  // the last two divide by the first
        long long strides[N];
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

// One thread's share of N arrays. An array that a launch leaves out is a null pointer.
template <int N, int Lanes>
struct Thread {
    long long row[N] = {};
    unsigned column;
    unsigned long long aligned;

    __device__ bool locate(const Layout<N>& layout) {
        unsigned rest = column = blockIdx.x * blockDim.x + threadIdx.x;
        if (rest >= layout.threads) return false;
        if (layout.axes > 1) {
            column = split(rest, layout.axis[0]);
#pragma unroll 1
            for (unsigned a = 2; a < layout.axes; a++) {
                advance(split(rest, layout.axis[a]), layout.axis[a]);
            }
            advance(rest, layout.axis[1]);
        }
        column *= layout.thread_step;
        aligned = column + Lanes <= layout.row_length ? layout.aligned : 0;
        return true;
    }

    template <class T>
    __device__ Pack<T, Lanes> load(const Layout<N>& layout, int array, const T* data) const {
        if (aligned >> array & 1) {
            return *reinterpret_cast<const Pack<T, Lanes>*>(data + row[array] + column);
        }
        Pack<T, Lanes> pack = {};
        each_lane(layout, array, data, [&](int lane, const T* at) { pack.set(lane, *at); });
        return pack;
    }

    template <class T>
    __device__ void store(const Layout<N>& layout, int array, T* data, Pack<T, Lanes> pack) const {
        if (aligned >> array & 1) {
            *reinterpret_cast<Pack<T, Lanes>*>(data + row[array] + column) = pack;
            return;
        }
        each_lane(layout, array, data, [&](int lane, T* at) { *at = pack.get(lane); });
    }

  private:
    using Axis = typename Layout<N>::Axis;

    // Divides `rest` by the axis's extent, and returns the remainder.
    __device__ static unsigned split(unsigned& rest, const Axis& axis) {
        const unsigned whole = rest;
        rest = __umulhi(2 * whole, axis.multiplier) >> axis.shift;
        return whole - rest * axis.extent;
    }

    __device__ void advance(unsigned index, const Axis& axis) {
        for (int array = 0; array < N; array++) row[array] += index * axis.strides[array];
    }

    template <class T, class Visit>
    __device__ void each_lane(const Layout<N>& layout, int array, T* data, Visit visit) const {
        if (!data) return;
        const long long stride = layout.axis[0].strides[array];
        T* at = data + row[array] + column * stride;
#pragma unroll
        for (int lane = 0; lane < Lanes; lane++, at += layout.lane_step * stride) {
            if (column + lane * layout.lane_step < layout.row_length) visit(lane, at);
        }
    }
};

}  // namespace cw
