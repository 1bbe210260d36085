/* Whether arrays may share memory. An answer of "no" is certain; a "yes" is only likely. */
#include "launcher.h"
#include "sweep.h"

typedef struct {
    cw_shape shape;
    cw_operand view;
} placed_array;

static void place(placed_array *placed, const cw_array *array) {
    placed->shape.ndim = array->ndim;
    for (int axis = 0; axis < array->ndim; axis++) placed->shape.extents[axis] = array->shape[axis];
    cw_view(&placed->view, &placed->shape, array->data, CW_ITEM_SIZE(array->dtype), array->ndim,
            array->shape, array->strides);
}

static bool is_empty(const cw_shape *shape) {
    for (int axis = 0; axis < shape->ndim; axis++) {
        if (!shape->extents[axis]) return true;
    }
    return false;
}

static bool same_shape(const cw_shape *a, const cw_shape *b) {
    return a->ndim == b->ndim && !memcmp(a->extents, b->extents, a->ndim * sizeof(int64_t));
}

static bool same_elements(const placed_array *a, const placed_array *b) {
    return a->view.data == b->view.data && a->view.item_size == b->view.item_size &&
           same_shape(&a->shape, &b->shape) &&
           !memcmp(a->view.strides, b->view.strides, a->shape.ndim * sizeof(int64_t));
}

static bool overlaps_itself(const placed_array *array) {
    int order[CW_MAX_NDIM], axes = cw_sort_axes(&array->shape, &array->view, order);
    int64_t reach = 0;
    for (int at = 0; at < axes; at++) {
        int64_t step = cw_magnitude(array->view.strides[order[at]]);
        if (step <= reach) return !is_empty(&array->shape);
        reach += step * (array->shape.extents[order[at]] - 1);
    }
    return false;
}

typedef struct {
    int64_t start, size;
} span;

/* The bytes that an array covers, without the axes that step by a multiple of `period`. */
static span span_of(const placed_array *array, int64_t period) {
    span covered = {(intptr_t)array->view.data, array->view.item_size};
    for (int axis = 0; axis < array->shape.ndim; axis++) {
        int64_t step = array->view.strides[axis] * array->view.item_size;
        if (period && step % period == 0) continue;
        int64_t reach = step * (array->shape.extents[axis] - 1);
        if (reach < 0) covered.start += reach;
        covered.size += cw_magnitude(reach);
    }
    return covered;
}

/* Two halves of a matrix's columns, or its odd and even elements, take turns along some axis. */
static bool take_turns(const placed_array *a, const placed_array *b) {
    for (int axis = 0; axis < a->shape.ndim; axis++) {
        int64_t period = cw_magnitude(a->view.strides[axis]) * a->view.item_size;
        if (!period) continue;
        span first = span_of(a, period), second = span_of(b, period);
        int64_t gap = ((second.start - first.start) % period + period) % period;
        if (first.size <= gap && gap + second.size <= period) return true;
    }
    return false;
}

static bool overlap(const placed_array *a, const placed_array *b) {
    if (is_empty(&a->shape) || is_empty(&b->shape)) return false;
    span first = span_of(a, 0), second = span_of(b, 0);
    if (first.start + first.size <= second.start || second.start + second.size <= first.start) {
        return false;
    }
    return !take_turns(a, b) && !take_turns(b, a);
}
