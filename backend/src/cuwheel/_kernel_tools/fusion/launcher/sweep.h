/* Share the elements of strided arrays among a fused kernel's threads.
 *
 * It is C that is also C++, and knows no Python: an exported kernel's host function uses it too. */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { CW_MAX_NDIM = 64, CW_MAX_OPERANDS = 48 };
enum { CW_BLOCK = 128 }; /* as in the launch bounds of packs.cuh */
enum { CW_LAYOUT_AXES = 8, CW_LAYOUT_ELEMENTS = 1 << 30 };

/* cw::Layout of packs.cuh, for any number of arrays. An axis is two words, then its strides. */
typedef struct {
    uint64_t aligned;
    uint32_t plain_threads, threads, axes, row_length, thread_step, lane_step;
    uint64_t axis[CW_LAYOUT_AXES * (2 + CW_MAX_OPERANDS)];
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
        } else {
            order[kept++] = outer;
        }
    }
    return kept;
}

static bool cw_is_aligned(const cw_operand *operand, int lanes, const int *order, int axes) {
    int pack_size = operand->item_size * lanes;
    uint64_t addresses = (uintptr_t)operand->data;
    for (int at = 1; at < axes; at++) addresses |= operand->strides[order[at]] * operand->item_size;
    return operand->data && operand->strides[order[0]] == 1 &&
           addresses % (pack_size < 16 ? pack_size : 16) == 0;
}

static int cw_launch_axes(cw_sweep *sweep, const int *order, int axes) {
    uint64_t aligned = 0;
    bool in_packs = true;
    for (int i = 0; i < sweep->count; i++) {
        const cw_operand *operand = &sweep->operands[i];
        bool fits = cw_is_aligned(operand, sweep->lanes, order, axes);
        aligned |= (uint64_t)fits << i;
        if (i >= sweep->input_count && operand->data && !fits) in_packs = false;
    }
    /* Where packs cannot be stored, neighbouring threads take neighbouring elements instead. */
    uint32_t row_length = (uint32_t)sweep->shape.extents[order[0]];
    uint32_t row_threads = (row_length + sweep->lanes - 1) / sweep->lanes;
    cw_layout_words layout;
    layout.aligned = in_packs ? aligned : 0;
    layout.threads = 1;
    layout.axes = axes;
    layout.row_length = row_length;
    layout.thread_step = in_packs ? sweep->lanes : 1;
    layout.lane_step = in_packs ? 1 : row_threads;
    memset(layout.axis, 0, CW_LAYOUT_AXES * (2 + sweep->count) * sizeof *layout.axis);
    for (int at = 0; at < axes; at++) {
        int place = at == 0 ? 0 : at == axes - 1 ? 1 : at + 1;
        uint64_t *word = layout.axis + place * (2 + sweep->count);
        uint64_t extent = at ? sweep->shape.extents[order[at]] : row_threads;
        /* For n below 2^31, n / extent is n * ceil(2^(31 + shift) / extent) >> (31 + shift). */
        int shift = extent == 1 ? 0 : 64 - __builtin_clzll(extent - 1);
        *word++ = extent | ((1ull << (31 + shift)) + extent - 1) / extent << 32;
        *word++ = shift;
        for (int i = 0; i < sweep->count; i++) *word++ = sweep->operands[i].strides[order[at]];
        layout.threads *= extent;
    }
    bool is_plain = axes <= 2 && aligned == (1ull << sweep->count) - 1;
    bool has_tail = row_length % sweep->lanes;
    layout.plain_threads = is_plain && !(has_tail && axes > 1) ? layout.threads - has_tail : 0;
    sweep->parameters[0] = &layout;
    for (int i = 0; i < sweep->count; i++) sweep->parameters[1 + i] = &sweep->operands[i].data;
    return sweep->launch(sweep, (layout.threads + CW_BLOCK - 1) / CW_BLOCK);
}

/* What has more elements or axes than a layout holds is cut along its outermost axis. */
static int cw_launch_slices(cw_sweep *sweep, const int *order, int axes) {
    int outer = order[axes - 1], failed = 0;
    int64_t *extents = sweep->shape.extents, extent = extents[outer], step = CW_LAYOUT_ELEMENTS;
    for (int at = 0; at < axes - 1; at++) step /= extents[order[at]];
    if (axes > CW_LAYOUT_AXES || step < 1) step = 1;
    char *starts[CW_MAX_OPERANDS];
    for (int i = 0; i < sweep->count; i++) starts[i] = sweep->operands[i].data;
    for (int64_t start = 0; start < extent && !failed; start += step) {
        for (int i = 0; i < sweep->count; i++) {
            cw_operand *operand = &sweep->operands[i];
            operand->data = starts[i] + start * operand->strides[outer] * operand->item_size;
        }
        extents[outer] = extent - start < step ? extent - start : step;
        failed = step == 1 ? cw_launch_slices(sweep, order, axes - 1)
                           : cw_launch_axes(sweep, order, axes);
    }
    extents[outer] = extent;
    return failed;
}

/* Launch over all of the shape, in the first output's memory order. It uses the sweep up. */
static int cw_run_sweep(cw_sweep *sweep) {
    cw_shape *shape = &sweep->shape;
    for (int axis = 0; axis < shape->ndim; axis++) {
        if (shape->extents[axis] == 0) return 0;
    }
    const cw_operand *leader = &sweep->operands[sweep->input_count];
    while (!leader->data) leader++;
    int order[CW_MAX_NDIM], axes = cw_sort_axes(shape, leader, order);
    if (!axes) { /* one element */
        order[0] = 0;
        shape->extents[0] = 1;
        for (int i = 0; i < sweep->count; i++) sweep->operands[i].strides[0] = 0;
    }
    return cw_launch_slices(sweep, order, cw_join_axes(sweep, order, axes));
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
