namespace cw {

// Divides numbers below 2^31 by multiplying.
struct Divisor {
    unsigned value, multiplier, shift;

    __device__ unsigned into(unsigned number) const {
        return __umulhi(2 * number, multiplier) >> shift;
    }
};

// Takes the lowest `count` bits off `number`, and returns them.
__device__ inline unsigned take_bits(unsigned& number, unsigned count) {
    const unsigned bits = number & ((1u << count) - 1);
    number >>= count;
    return bits;
}

// The elements as rows, and the threads in tiles that cover them. A tile may be a single thread.
struct Tiling {
    unsigned row_length;  // 0 if threads simply take one pack after another
    unsigned rounding;    // Lanes - 1 if a pack may run on into the next row, or else 0
    unsigned thread_step;
    unsigned warp_width, warp_height, more_width, more_height;  // of a tile, in bits
    Divisor across;                                             // tiles to a row

    // Returns a thread's first element, and lowers `end` to the end of its row.
    __device__ unsigned place(unsigned index, unsigned& end) const {
        unsigned column = take_bits(index, warp_width), row = take_bits(index, warp_height);
        column |= take_bits(index, more_width) << warp_width;
        row |= take_bits(index, more_height) << warp_height;
        const unsigned down = across.into(index);
        column |= (index - down * across.value) << (warp_width + more_width);
        row |= down << (warp_height + more_height);
        const unsigned start = row * row_length + rounding, next = (start + row_length) & ~rounding;
        if (next < end) end = next;
        return (start & ~rounding) + column * thread_step;
    }
};

// Where the elements of N arrays lie. They are numbered in the first output's memory order, and
// element e of an array is at the sum over the axes of e / period * jump. That sum fits an int,
// so its terms may wrap.
template <int N>
struct Layout {
    unsigned aligned[2];     // a bit for each array that moves in whole packs
    unsigned plain_threads;  // the first of the threads, which may take the quick way
    unsigned elements, axes;
    unsigned lane_step, lane_rows;  // from lane to lane: elements, and periods of axis 1 in those
    unsigned patterns[2];  // if packs run on, a bit at each multiple of axis 1's and 2's period
    Tiling tiling;
    struct Axis {
        Divisor period;  // the elements in one step along it
        unsigned jumps[N];
    } axis[8];
};

}  // namespace cw
