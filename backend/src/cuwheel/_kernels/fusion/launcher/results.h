/* Find each result's shape, and check the array given for it or make one. */
#include "arguments.h"

static int wrong_shape(fused_call *self, const cw_name *name, const cw_array *array,
                       const char *complaint, const cw_shape *other) {
    PyObject *own = tuple_of(array->ndim, array->shape);
    PyObject *wanted = own ? tuple_of(other->ndim, other->extents) : NULL;
    if (wanted) {
        cw_fail(&self->call, name, PyExc_ValueError, "has shape %S, %s %S", own, complaint, wanted);
    }
    Py_XDECREF(own);
    Py_XDECREF(wanted);
    return -1;
}

/* The shape of a result's arguments before position `end`. Returns where they stop fitting. */
static int broadcast_until(const fused_call *self, result *made, int end) {
    made->shape.ndim = 0;
    for (int i = 0; i < end; i++) {
        const cw_array *array = &self->arguments[i].array;
        if (has_bit(made->arrays, i) && !cw_broadcast(&made->shape, array->ndim, array->shape)) {
            return i;
        }
    }
    return end;
}

static int find_shape(fused_call *self, result *made) {
    int misfit = broadcast_until(self, made, self->argument_count);
    if (misfit == self->argument_count) return 0;
    broadcast_until(self, made, misfit);
    const argument *culprit = &self->arguments[misfit];
    return wrong_shape(self, &culprit->name, &culprit->array, "which does not broadcast with",
                       &made->shape);
}

static void view_as(cw_operand *operand, const cw_shape *shape, const cw_array *array) {
    cw_view(operand, shape, array->data, CW_ITEM_SIZE(array->dtype), array->ndim, array->shape,
            array->strides);
}

/* None for C order. A result of transposed inputs is transposed too, so that all run in step. */
static PyObject *strides_for(const fused_call *self, const result *made) {
    for (int i = 0; i < self->argument_count && made->shape.ndim > 1; i++) {
        if (!has_bit(made->arrays, i)) continue;
        cw_operand input;
        int64_t strides[CW_MAX_NDIM];
        view_as(&input, &made->shape, &self->arguments[i].array);
        if (!cw_strides_like(&made->shape, &input, strides)) continue;
        cw_array dense = {NULL, made->shape.extents, strides, made->shape.ndim, 0, false};
        return cw_is_contiguous(&dense) ? Py_NewRef(Py_None) : tuple_of(dense.ndim, strides);
    }
    return Py_NewRef(Py_None);
}

static bool has_shape(const cw_array *array, const cw_shape *shape) {
    bool fits = array->ndim == shape->ndim;
    for (int axis = 0; fits && axis < array->ndim; axis++) {
        fits = array->shape[axis] == shape->extents[axis];
    }
    return fits;
}

static PyObject *allocate(fused_call *self, const result *made, PyObject *description) {
    const argument *like = self->arguments, *end = like + self->argument_count;
    while (like < end && like->is_number) like++;
    if (like == end || ITEM(like->library, L_ALLOCATE) == Py_None) {
        cw_fail(&self->call, &made->name, PyExc_TypeError, "must be given, since %s",
                like == end ? "no argument is an array"
                            : "the first array's library has no known way to make another");
        return NULL;
    }
    PyObject *allocate_like = ITEM(like->library, L_ALLOCATE_LIKE);
    if (allocate_like != Py_None && like->array.dtype == INTEGER(description, R_DTYPE) &&
        has_shape(&like->array, &made->shape) && cw_is_contiguous(&like->array)) {
        return PyObject_CallFunctionObjArgs(allocate_like, like->object, NULL);
    }
    return PyObject_CallFunction(ITEM(like->library, L_ALLOCATE), "OiNON", like->object,
                                 self->call.device, tuple_of(made->shape.ndim, made->shape.extents),
                                 ITEM(description, R_DTYPE_NAME), strides_for(self, made));
}

/* `object` is what the caller gave for the result, or None. */
static int settle_result(fused_call *self, int index, PyObject *object) {
    PyObject *description = ITEM(ITEM(self->variant, V_RESULTS), index);
    result *made = &self->results[index];
    made->name = (cw_name){ITEM(ITEM(self->function, F_RESULTS), index), NULL, 0};
    made->arrays = INTEGER(description, R_ARRAYS);
    made->is_given = object != Py_None;
    if (find_shape(self, made)) return -1;
    object = made->is_given ? Py_NewRef(object) : allocate(self, made, description);
    if (!object || PyTuple_SetItem(self->returned, index, object)) return -1;

    cw_array *array = &made->array;
    if (read_array(self, &made->name, object, array)) return -1;
    int is_wanted = made->is_given ? wants_gradient(self, object, library_of(self, object)) : 0;
    if (is_wanted == 1) {
        return cw_fail(&self->call, &made->name, PyExc_ValueError,
                       "requires a gradient, which a call with out= does not record; detach it, "
                       "or call under torch.no_grad()");
    }
    if (is_wanted || (made->is_given && cw_note_written(&self->call, object, array))) return -1;
    if (made->is_given && array->read_only) {
        return cw_fail(&self->call, &made->name, PyExc_ValueError, "is read-only");
    }
    if (array->dtype != INTEGER(description, R_DTYPE)) {
        PyObject *found = cw_dtype_name(array->dtype);
        if (found) {
            cw_fail(&self->call, &made->name, PyExc_TypeError, "holds %U, but the result is %U; %s",
                    found, ITEM(description, R_DTYPE_NAME),
                    made->is_given ? "cast it with ops.cast" : "this library has that turned off");
        }
        Py_XDECREF(found);
        return -1;
    }
    if (has_shape(array, &made->shape)) return 0;
    return wrong_shape(self, &made->name, array, "but the result has", &made->shape);
}

static int settle_results(fused_call *self, PyObject *out) {
    bool is_many = PyTuple_Check(out) || PyList_Check(out);
    if (out != Py_None && (is_many ? PySequence_Size(out) : 1) != self->result_count) {
        PyErr_Format(PyExc_TypeError, "%U() has %d results: give an array or None for each",
                     self->call.function, self->result_count);
        return -1;
    }
    for (int i = 0; i < self->result_count; i++) {
        PyObject *given = is_many ? PySequence_GetItem(out, i) : Py_NewRef(out);
        int failed = !given || settle_result(self, i, given);
        Py_XDECREF(given);
        if (failed) return -1;
    }
    return 0;
}

/* A thread reads its elements before it writes them, so a result may be exactly an input. */
static int refuse_overlap(fused_call *self, const result *made) {
    cw_call *call = &self->call;
    placed_array written, other;
    place(&written, &made->array);
    if (overlaps_itself(&written)) {
        return cw_fail(call, &made->name, PyExc_ValueError, "has elements that share memory");
    }
    for (const result *earlier = self->results; earlier < made; earlier++) {
        place(&other, &earlier->array);
        if (!overlap(&written, &other)) continue;
        return cw_fail(call, &made->name, PyExc_ValueError, "overlaps '%U'", earlier->name.text);
    }
    for (int i = 0; i < self->argument_count; i++) {
        const argument *read = &self->arguments[i];
        if (read->last_launch < made->launch) continue;
        place(&other, &read->array);
        bool is_in_place = read->last_launch == made->launch && same_elements(&written, &other);
        if (is_in_place || !overlap(&written, &other)) continue;
        return cw_fail(call, &made->name, PyExc_ValueError,
                       "would overwrite '%U' before all of that is read; pass a copy",
                       read->name.text);
    }
    return 0;
}
