// A light kernel needs all 2,048 threads of a multiprocessor to keep memory busy, which leaves 32
// registers for each. GPUs that run fewer threads have enough registers anyway.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000 || __CUDA_ARCH__ == 1030
#define CW_LIGHT __launch_bounds__(128, 16)
#else
#define CW_LIGHT
#endif

namespace cw {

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
    // Or the compiler holds a register for each lane, in case the lanes are stored one by one.
    __device__ void keep_packed() {
        for (auto& word : words) {
            unsigned whole = word;
            asm("" : "+r"(whole));
            word = whole;
        }
    }
};

// The quick way: at most two axes, and a whole aligned pack of every array.
template <int N, int Lanes>
struct PlainThread {
    const Layout<N>& layout;
    unsigned first, row;

    __device__ PlainThread(const Layout<N>& layout, unsigned index)
        : layout(layout), first(index * Lanes), row(layout.axis[1].period.into(first)) {}

    template <class T>
    __device__ Pack<T, Lanes> load(int array, const T* data) const {
        return *reinterpret_cast<const Pack<T, Lanes>*>(data + offset(array));
    }
    template <class T>
    __device__ void gather(int, const T*, Pack<T, Lanes>&) const {}
    template <class T>
    __device__ void store(int array, T* data, Pack<T, Lanes> pack) const {
        *reinterpret_cast<Pack<T, Lanes>*>(data + offset(array)) = pack;
    }
    __device__ int offset(int array) const { return first + row * layout.axis[1].jumps[array]; }
};

// Any strides, and the last elements. An array that a launch leaves out is a null pointer.
template <int N, int Lanes>
struct StridedThread {
    const Layout<N>& layout;
    unsigned left;  // elements from its first to the end of its row, or of all
    unsigned starts[N], aligned[2];
    unsigned new_rows, new_planes = 0;  // a bit for each lane that takes a step along axis 1, or 2

    __device__ StridedThread(const Layout<N>& layout, unsigned first, unsigned left)
        : layout(layout), left(left) {
        for (int i = 0; i < N; i++) starts[i] = first * layout.axis[0].jumps[i];
        for (int i = 0; i < 2; i++) aligned[i] = left < Lanes ? 0 : layout.aligned[i];
        new_rows = stepping_lanes(1, advance(1, first));
        if (layout.axes < 3) return;
        new_planes = stepping_lanes(2, advance(2, first));
#pragma unroll 1
        for (unsigned axis = 3; axis < layout.axes; axis++) advance(axis, first);
    }

    // All whole packs are asked for first, so they are under way while the others are gathered.
    template <class T>
    __device__ Pack<T, Lanes> load(int array, const T* data) const {
        if (!in_packs(array)) return {};
        return *reinterpret_cast<const Pack<T, Lanes>*>(data + int(starts[array]));
    }

    template <class T>
    __device__ void gather(int array, const T* data, Pack<T, Lanes>& pack) const {
        if (in_packs(array)) return;
        each_lane(array, data, [&](int lane, const T* at) { pack.set(lane, *at); });
    }

    template <class T>
    __device__ void store(int array, T* data, Pack<T, Lanes> pack) const {
        pack.keep_packed();
        if (in_packs(array)) {
            *reinterpret_cast<Pack<T, Lanes>*>(data + int(starts[array])) = pack;
            return;
        }
        each_lane(array, data, [&](int lane, T* at) {
            if (has(lane)) *at = pack.get(lane);
        });
    }

    __device__ bool in_packs(int array) const { return aligned[array / 32] >> array % 32 & 1; }
    __device__ bool has(int lane) const { return lane * layout.lane_step < left; }

    // Adds an axis to the starts, and returns how many elements later its next step comes.
    __device__ unsigned advance(unsigned axis, unsigned first) {
        const unsigned steps = layout.axis[axis].period.into(first);
        for (int i = 0; i < N; i++) starts[i] += steps * layout.axis[axis].jumps[i];
        return (steps + 1) * layout.axis[axis].period.value - first;
    }

    __device__ unsigned stepping_lanes(unsigned axis, unsigned next) const {
        return next < Lanes ? layout.patterns[axis - 1] << next : 0;
    }

    // A lane past the end stays where the last one was, so that no load needs a condition.
    template <class T, class Visit>
    __device__ void each_lane(int array, T* data, Visit visit) const {
        if (!data) return;
        const unsigned stride = layout.axis[0].jumps[array], jump = layout.axis[1].jumps[array];
        const unsigned to_lane = layout.lane_step * stride + layout.lane_rows * jump;
        const unsigned to_row = stride + jump, to_plane = to_row + layout.axis[2].jumps[array];
        unsigned moves[Lanes] = {starts[array]};
#pragma unroll
        for (int lane = 1; lane < Lanes; lane++) {
            moves[lane] = new_rows & 1 << lane ? to_row : to_lane;
        }
        if (new_planes || !has(Lanes - 1)) {
#pragma unroll
            for (int lane = 1; lane < Lanes; lane++) {
                if (new_planes & 1 << lane) moves[lane] = to_plane;
                if (!has(lane)) moves[lane] = 0;
            }
        }
#pragma unroll
        for (int lane = 0; lane < Lanes; lane++) visit(lane, data += int(moves[lane]));
    }
};

template <int Lanes, int N, class Work>
__device__ __forceinline__ void in_each_thread(const Layout<N>& layout, Work work) {
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < layout.plain_threads) return work(PlainThread<N, Lanes>(layout, index));
    unsigned first = index * Lanes, end = layout.elements;
    if (layout.tiling.row_length) first = layout.tiling.place(index, end);
    if (first < end) work(StridedThread<N, Lanes>(layout, first, end - first));
}

}  // namespace cw
