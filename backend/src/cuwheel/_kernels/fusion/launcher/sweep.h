/* Share the elements of strided arrays among a fused kernel's threads.
 *
 * It is C that is also C++, and knows no Python: an exported kernel's host function uses it too. */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { CW_MAX_NDIM = 64, CW_MAX_OPERANDS = 48 };
enum { CW_BLOCK = 128 }; /* as in the launch bounds of packs.cuh */
enum { CW_LAYOUT_AXES = 8, CW_LAYOUT_REACH = 1 << 30 };

/* cw::Layout of layout.cuh, for any number of arrays. An axis is a divisor, then its jumps. */
typedef struct {
    uint64_t aligned;
    uint32_t plain_threads, elements, axes, lane_step, lane_rows, patterns[2];
    uint32_t row_length, rounding, thread_step;
    uint32_t warp_width, warp_height, more_width, more_height, across[3];
    uint32_t axis[CW_LAYOUT_AXES * (3 + CW_MAX_OPERANDS)];
} cw_layout_words;

typedef struct {
    int ndim;
    int64_t extents[CW_MAX_NDIM];
} cw_shape;

/* It has a tag since nvcc 13.0, under C++20, crashes on a std::vector of an unnamed struct. */
typedef struct cw_operand {
    char *data; /* NULL if the launch leaves this array out */
    int item_size;
    int64_t strides[CW_MAX_NDIM]; /* in elements, for each axis of the sweep's shape */
} cw_operand;

typedef struct cw_sweep {
    cw_shape shape;
    int lanes;
    int input_count, count; /* of operands; the outputs come last */
    cw_operand *operands;
    void **parameters; /* the kernel's: its layout and arrays are filled in, then come numbers */
    int (*launch)(const struct cw_sweep *sweep, unsigned blocks); /* 0 if it worked */
    void *context, *kernel;
} cw_sweep;

/* Widen `shape` to hold an array too, by NumPy's rule. False if the two do not fit. */
static bool cw_broadcast(cw_shape *shape, int ndim, const int64_t *extents) {
    int added = ndim - shape->ndim;
    if (added > 0) {
        for (int axis = ndim - 1; axis >= 0; axis--) {
            shape->extents[axis] = axis < added ? 1 : shape->extents[axis - added];
        }
        shape->ndim = ndim;
    }
    int64_t *own = shape->extents + shape->ndim - ndim;
    for (int axis = 0; axis < ndim; axis++) {
        if (own[axis] == 1) own[axis] = extents[axis];
        if (own[axis] != extents[axis] && extents[axis] != 1) return false;
    }
    return true;
}

/* View an array as broadcast to `shape`. No `strides` means C order. */
static void cw_view(cw_operand *operand, const cw_shape *shape, void *data, int item_size, int ndim,
                    const int64_t *extents, const int64_t *strides) {
    operand->data = (char *)data;
    operand->item_size = item_size;
    int64_t dense = 1;
    for (int axis = shape->ndim - 1, own = ndim - 1; axis >= 0; axis--, own--) {
        bool moves = own >= 0 && extents[own] != 1;
        operand->strides[axis] = !moves ? 0 : strides ? strides[own] : dense;
        if (moves) dense *= extents[own];
    }
}

static int64_t cw_magnitude(int64_t number) { return number < 0 ? -number : number; }

/* The axes longer than 1, the one along which `operand` moves least first. Returns their count. */
static int cw_sort_axes(const cw_shape *shape, const cw_operand *operand, int *order) {
    int count = 0;
    for (int axis = shape->ndim - 1; axis >= 0; axis--) {
        if (shape->extents[axis] == 1) continue;
        int at = count++;
        int64_t step = cw_magnitude(operand->strides[axis]);
        for (; at && cw_magnitude(operand->strides[order[at - 1]]) > step; at--) {
            order[at] = order[at - 1];
        }
        order[at] = axis;
    }
    return count;
}

/* Join the axes that every array crosses as one. Returns how many are left in `order`. */
static int cw_join_axes(cw_sweep *sweep, int *order, int count) {
    int64_t *extents = sweep->shape.extents;
    int kept = 1;
    for (int next = 1; next < count; next++) {
        int inner = order[kept - 1], outer = order[next];
        bool joins = true;
        for (int i = 0; i < sweep->count; i++) {
            const int64_t *strides = sweep->operands[i].strides;
            joins = joins && strides[outer] == strides[inner] * extents[inner];
        }
        if (joins) {
            extents[inner] *= extents[outer];
            extents[outer] = 1;
        } else {
            order[kept++] = outer;
        }
    }
    return kept;
}

/* The axes of one launch, in the first output's memory order. */
typedef struct {
    int count, order[CW_MAX_NDIM];
    uint32_t periods[CW_LAYOUT_AXES + 1]; /* the elements in a step along each, and then in all */
} cw_axes;

static uint32_t cw_parts(uint32_t whole, uint32_t part) { return (whole + part - 1) / part; }

/* The least n for which 2^n is at least `count`. */
static uint32_t cw_bits(uint32_t count) { return count == 1 ? 0 : 32 - __builtin_clz(count - 1); }

/* For n below 2^31, n / value is n * ceil(2^(31 + shift) / value) >> (31 + shift). */
static void cw_set_divisor(uint32_t *words, uint32_t value) {
    words[0] = value;
    words[2] = cw_bits(value);
    words[1] = (uint32_t)(((1ull << (31 + words[2])) + value - 1) / value);
}

/* How much further a step along an axis takes an array than going on along the axis within. */
static int64_t cw_jump(const cw_sweep *sweep, const cw_axes *axes, int array, int at) {
    const int64_t *strides = sweep->operands[array].strides;
    if (!at) return strides[axes->order[0]];
    int inner = axes->order[at - 1];
    return strides[axes->order[at]] - strides[inner] * sweep->shape.extents[inner];
}

/* What is left of an address, or of a step in bytes, beyond a multiple of a pack's alignment. */
static int cw_misalignment(const cw_sweep *sweep, const cw_operand *operand, uint64_t bytes) {
    return bytes & (operand->item_size * sweep->lanes - 1) & 15;
}

/* A bit for each array whose packs are whole and aligned, if they run on or start with each row. */
static uint64_t cw_aligned(const cw_sweep *sweep, const cw_axes *axes, bool runs_on) {
    uint64_t aligned = 0;
    for (int i = 0; i < sweep->count; i++) {
        const cw_operand *operand = &sweep->operands[i];
        bool is_whole = operand->data && operand->strides[axes->order[0]] == 1;
        uint64_t bytes = (uintptr_t)operand->data;
        for (int at = 1; at < axes->count; at++) {
            int64_t stride = operand->strides[axes->order[at]];
            int64_t step = runs_on ? cw_jump(sweep, axes, i, at) : stride;
            bytes |= step * operand->item_size;
            if (runs_on && step && axes->periods[at] % sweep->lanes) is_whole = false;
        }
        aligned |= (uint64_t)(is_whole && !cw_misalignment(sweep, operand, bytes)) << i;
    }
    return aligned;
}

/* The axis along which a transposed array moves least, or 0 if no array is transposed. */
static int cw_transposed_axis(const cw_sweep *sweep, const cw_axes *axes) {
    int found = 0;
    for (int i = 0; i < sweep->count && !found; i++) {
        const int64_t *strides = sweep->operands[i].strides;
        for (int at = 1; at < axes->count; at++) {
            int64_t step = cw_magnitude(strides[axes->order[at]]);
            if (step && step < cw_magnitude(strides[axes->order[found]])) found = at;
        }
    }
    return found;
}

/* Each of the three ways to share out the elements returns how many threads it takes.
 *
 * Packs run on from row to row, so a dense array moves in whole ones however long its rows are. */
static uint32_t cw_share_flat(cw_layout_words *layout, const cw_sweep *sweep, const cw_axes *axes) {
    uint32_t lanes = sweep->lanes;
    for (int at = 1; at < axes->count && at < 3; at++) {
        for (uint32_t lane = 0; lane < lanes; lane += axes->periods[at]) {
            layout->patterns[at - 1] |= 1u << lane;
        }
    }
    bool is_plain = axes->count <= 2 && layout->aligned == (1ull << sweep->count) - 1;
    layout->plain_threads = is_plain ? layout->elements / lanes : 0;
    return cw_parts(layout->elements, lanes);
}

/* The same packs, but a warp takes them from several steps along the transposed axis `at`, so
 * that it uses whole sectors of every array. A tile is 8 packs wide and 128 such rows high. */
static uint32_t cw_share_tiles(cw_layout_words *layout, const cw_sweep *sweep, const cw_axes *axes,
                               int at) {
    uint32_t threads = cw_share_flat(layout, sweep, axes);
    uint32_t row_length = axes->periods[at], packs = cw_parts(row_length, sweep->lanes);
    uint32_t rows = layout->elements / row_length, steps = axes->periods[at + 1] / row_length;
    /* In rows of an odd length the packs are staggered, and fewer of them share a cache line. */
    uint32_t height = row_length % sweep->lanes ? 4 : 3;
    if (height > cw_bits(steps)) height = cw_bits(steps);
    if (packs <= 32u >> height) return threads;
    layout->row_length = row_length;
    layout->rounding = sweep->lanes - 1;
    layout->warp_width = 5 - height;
    layout->warp_height = height;
    layout->more_width = height > 2 ? height - 2 : 0;
    layout->more_height = (rows > 64 ? 7 : cw_bits(rows)) - height;
    uint32_t width = layout->warp_width + layout->more_width;
    height += layout->more_height;
    cw_set_divisor(layout->across, cw_parts(packs, 1u << width));
    return layout->across[0] * cw_parts(rows, 1u << height) << (width + height);
}

/* Each thread stays in a row. Where packs cannot be stored, neighbouring threads take neighbouring
 * elements instead. Short rows would leave lanes idle, so then a thread stays in a column. */
static uint32_t cw_share_rows(cw_layout_words *layout, const cw_sweep *sweep, const cw_axes *axes,
                              uint64_t outputs) {
    uint32_t length = axes->periods[1], threads = cw_parts(length, sweep->lanes);
    uint32_t rows = axes->count > 1 ? axes->periods[2] / length : 1;
    if (threads < 8 && rows > length) {
        layout->lane_rows = cw_parts(rows, sweep->lanes);
        threads = layout->lane_rows * length;
        length *= rows;
    }
    layout->aligned = cw_aligned(sweep, axes, false);
    if (layout->lane_rows || outputs & ~layout->aligned) {
        layout->aligned = 0;
        layout->thread_step = 1;
        layout->lane_step = threads;
    }
    layout->row_length = length;
    cw_set_divisor(layout->across, threads);
    return layout->elements / length * threads;
}

static uint32_t cw_share(cw_layout_words *layout, const cw_sweep *sweep, const cw_axes *axes) {
    int transposed = cw_transposed_axis(sweep, axes);
    uint64_t outputs = 0; /* Tiles suit a later output that is transposed, as they do an input. */
    for (int i = sweep->input_count; i < sweep->count && !(transposed && outputs); i++) {
        outputs |= (uint64_t)(sweep->operands[i].data != NULL) << i;
    }
    layout->aligned = cw_aligned(sweep, axes, true);
    /* Within a pack, a kernel follows steps along the first three axes only. */
    bool can_run_on = axes->count <= 3 || axes->periods[3] % sweep->lanes == 0;
    bool stores_packs = !(outputs & ~layout->aligned);
    if (!can_run_on || !stores_packs) return cw_share_rows(layout, sweep, axes, outputs);
    if (transposed) return cw_share_tiles(layout, sweep, axes, transposed);
    return cw_share_flat(layout, sweep, axes);
}

static int cw_launch_axes(cw_sweep *sweep, cw_axes *axes) {
    cw_layout_words layout;
    uint32_t *words = layout.axis, axis_size = 3 + sweep->count;
    memset(&layout, 0, (char *)(words + CW_LAYOUT_AXES * axis_size) - (char *)&layout);
    axes->periods[0] = 1;
    for (int at = 0; at < axes->count; at++, words += axis_size) {
        axes->periods[at + 1] = axes->periods[at] * (uint32_t)sweep->shape.extents[axes->order[at]];
        if (at) cw_set_divisor(words, axes->periods[at]);
        for (int i = 0; i < sweep->count; i++) words[3 + i] = (uint32_t)cw_jump(sweep, axes, i, at);
    }
    layout.elements = axes->periods[axes->count];
    layout.axes = axes->count;
    layout.lane_step = 1;
    layout.thread_step = sweep->lanes;
    uint32_t threads = cw_share(&layout, sweep, axes);
    sweep->parameters[0] = &layout;
    for (int i = 0; i < sweep->count; i++) sweep->parameters[1 + i] = &sweep->operands[i].data;
    return sweep->launch(sweep, cw_parts(threads, CW_BLOCK));
}

/* The axis to halve if a layout cannot hold the sweep, or -1. An output reaches at least as far as
 * it has elements, so this limits their number too. */
static int cw_axis_to_halve(const cw_sweep *sweep, const cw_axes *axes) {
    if (axes->count > CW_LAYOUT_AXES) return axes->order[axes->count - 1];
    for (int i = sweep->count - 1; i >= 0; i--) {
        int64_t reach = 0, most = 0;
        int longest = -1;
        for (int at = 0; at < axes->count; at++) {
            int axis = axes->order[at];
            int64_t step = cw_magnitude(sweep->operands[i].strides[axis]);
            int64_t length = step * (sweep->shape.extents[axis] - 1);
            reach += length;
            if (length > most) most = length, longest = axis;
        }
        if (reach >= CW_LAYOUT_REACH) return longest;
    }
    return -1;
}

static void cw_advance(cw_sweep *sweep, int axis, int64_t steps) {
    for (int i = 0; i < sweep->count; i++) {
        cw_operand *operand = &sweep->operands[i];
        if (operand->data) operand->data += steps * operand->strides[axis] * operand->item_size;
    }
}

static int cw_run_sweep(cw_sweep *sweep);

/* Sweep the first `steps` along an axis, and then the rest. */
static int cw_run_parts(cw_sweep *sweep, int axis, int64_t steps) {
    cw_shape rest = sweep->shape;
    rest.extents[axis] -= steps;
    sweep->shape.extents[axis] = steps;
    int failed = cw_run_sweep(sweep);
    sweep->shape = rest;
    cw_advance(sweep, axis, steps);
    if (!failed) failed = cw_run_sweep(sweep);
    cw_advance(sweep, axis, -steps);
    return failed;
}

/* Launch over all of the shape, in the first output's memory order. It uses the shape up. */
static int cw_run_sweep(cw_sweep *sweep) {
    cw_shape *shape = &sweep->shape;
    for (int axis = 0; axis < shape->ndim; axis++) {
        if (shape->extents[axis] == 0) return 0;
    }
    if (!shape->ndim) {
        shape->extents[0] = 1;
        for (int i = 0; i < sweep->count; i++) sweep->operands[i].strides[0] = 0;
    }
    const cw_operand *leader = &sweep->operands[sweep->input_count];
    while (!leader->data) leader++;
    cw_axes axes;
    axes.order[0] = 0; /* for a single element */
    axes.count = cw_join_axes(sweep, axes.order, cw_sort_axes(shape, leader, axes.order));

    int axis = cw_axis_to_halve(sweep, &axes);
    if (axis >= 0) { /* A round half leaves the second part as well aligned as the first. */
        int64_t half = shape->extents[axis] / 2;
        return cw_run_parts(sweep, axis, half > 128 ? half - half % 128 : half);
    }
    /* A long output that starts within a pack is worth a launch for the rest of that pack. */
    axis = axes.order[0];
    if (axes.count == 1 && leader->strides[axis] == 1 && shape->extents[axis] > 1 << 22) {
        int head = cw_misalignment(sweep, leader, 0 - (uintptr_t)leader->data) / leader->item_size;
        if (head) return cw_run_parts(sweep, axis, head);
    }
    return cw_launch_axes(sweep, &axes);
}

/* Dense strides for a new array, in the memory order of an input. False if it broadcasts. */
static bool cw_strides_like(const cw_shape *shape, const cw_operand *input, int64_t *strides) {
    int order[CW_MAX_NDIM], axes = cw_sort_axes(shape, input, order);
    if (axes && !input->strides[order[0]]) return false;
    for (int axis = 0; axis < shape->ndim; axis++) strides[axis] = 1;
    for (int at = 1; at < axes; at++) {
        strides[order[at]] = strides[order[at - 1]] * shape->extents[order[at - 1]];
    }
    return true;
}
