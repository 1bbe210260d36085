/* One call of a fused function: read its arguments, pick kernels, find room for results, launch.
 *
 * The tuples that it reads are the named ones of _fused.py, which says what their fields mean. */
#include "kernel.h"
#include "overlap.h"

enum { F_NAME, F_PARAMETERS, F_RESULTS, F_RETURNS_TUPLE, F_VARIANTS, F_LIBRARIES }; /* Function */
enum { V_RESULTS, V_GROUPS };                                                       /* Variant */
enum { R_DTYPE, R_DTYPE_NAME, R_ARRAYS };                                           /* Result */
enum { G_KERNEL, G_LANES, G_ARRAYS, G_RESULTS, G_NUMBERS };                         /* Group */
enum { L_NUMBER, L_ALLOCATE, L_CHECK };                                             /* Library */
enum { A_NUMBER = 0xff00 }; /* in a variant's key, with CW_BOOL, CW_INT or CW_FLOAT */

#define ITEM PyTuple_GetItem
#define INTEGER(tuple, index) PyLong_AsLongLong(PyTuple_GetItem(tuple, index))

typedef struct {
    PyObject *object, *library;
    cw_name name;
    cw_array array;
    int last_launch; /* the last that reads it, or -1 */
} argument;

typedef struct {
    cw_name name;
    cw_array array;
    cw_shape shape;
    uint64_t arrays; /* a bit for each argument that it is computed from */
    int launch;      /* results of one group and one shape share a launch */
    bool is_given;
} result;

typedef struct {
    cw_call call;
    PyObject *function, *variant;
    int argument_count, result_count;
    argument *arguments;
    result *results;
    PyObject *returned; /* the tuple of the results' objects */
} fused_call;

static bool has_bit(uint64_t bits, int index) { return bits >> index & 1; }

static PyObject *tuple_of(int count, const int64_t *numbers) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, i, number)) Py_CLEAR(tuple);
    }
    return tuple;
}

/* The table keeps its entries for ever, so the reference may be a borrowed one. */
static PyObject *look_up(PyObject *table, PyObject *key) {
    PyObject *found = PyObject_GetItem(table, key);
    Py_XDECREF(found);
    return found;
}

static int read_array(fused_call *self, const cw_name *name, PyObject *object, cw_array *array) {
    PyObject *library = look_up(ITEM(self->function, F_LIBRARIES), (PyObject *)Py_TYPE(object));
    if (!library || cw_read_array(&self->call, name, object, array)) return -1;
    if (array->ndim > CW_MAX_NDIM) {
        return cw_fail(&self->call, name, PyExc_ValueError, "has over %d axes", CW_MAX_NDIM);
    }
    if (ITEM(library, L_CHECK) == Py_None) return 0;
    PyObject *complaint = PyObject_CallFunctionObjArgs(ITEM(library, L_CHECK), object, NULL);
    if (!complaint) return -1;
    bool is_fine = complaint == Py_None;
    if (!is_fine) cw_fail(&self->call, name, PyExc_ValueError, "%S", complaint);
    Py_DECREF(complaint);
    return is_fine ? 0 : -1;
}

static int read_arguments(fused_call *self, PyObject *given) {
    uint16_t key[CW_MAX_OPERANDS];
    for (int i = 0; i < self->argument_count; i++) {
        argument *each = &self->arguments[i];
        each->object = ITEM(given, i);
        each->name = (cw_name){ITEM(ITEM(self->function, F_PARAMETERS), i), NULL, 0};
        each->last_launch = -1;
        each->library = look_up(ITEM(self->function, F_LIBRARIES), (PyObject *)Py_TYPE(each->object));
        if (!each->library) return -1;
        if (ITEM(each->library, L_NUMBER) != Py_None) {
            key[i] = A_NUMBER | INTEGER(each->library, L_NUMBER);
            continue;
        }
        if (read_array(self, &each->name, each->object, &each->array)) return -1;
        key[i] = each->array.dtype;
    }
    PyObject *bytes = PyBytes_FromStringAndSize((char *)key, self->argument_count * sizeof *key);
    self->variant = bytes ? look_up(ITEM(self->function, F_VARIANTS), bytes) : NULL;
    Py_XDECREF(bytes);
    return self->variant ? 0 : -1;
}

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

static PyObject *allocate(fused_call *self, const result *made, PyObject *dtype_name) {
    const argument *like = self->arguments, *end = like + self->argument_count;
    while (like < end && ITEM(like->library, L_NUMBER) != Py_None) like++;
    if (like == end || ITEM(like->library, L_ALLOCATE) == Py_None) {
        cw_fail(&self->call, &made->name, PyExc_TypeError, "must be given, since %s",
                like == end ? "no argument is an array"
                            : "the first array's library has no known way to make another");
        return NULL;
    }
    return PyObject_CallFunction(ITEM(like->library, L_ALLOCATE), "OiNON", like->object,
                                 self->call.device,
                                 tuple_of(made->shape.ndim, made->shape.extents), dtype_name,
                                 strides_for(self, made));
}

/* `object` is what the caller gave for the result, or None. */
static int settle_result(fused_call *self, int index, PyObject *object) {
    PyObject *description = ITEM(ITEM(self->variant, V_RESULTS), index);
    result *made = &self->results[index];
    made->name = (cw_name){ITEM(ITEM(self->function, F_RESULTS), index), NULL, 0};
    made->arrays = INTEGER(description, R_ARRAYS);
    made->is_given = object != Py_None;
    if (find_shape(self, made)) return -1;
    PyObject *dtype_name = ITEM(description, R_DTYPE_NAME);
    object = made->is_given ? Py_NewRef(object) : allocate(self, made, dtype_name);
    if (!object || PyTuple_SetItem(self->returned, index, object)) return -1;

    cw_array *array = &made->array;
    if (read_array(self, &made->name, object, array)) return -1;
    if (made->is_given && array->read_only) {
        return cw_fail(&self->call, &made->name, PyExc_ValueError, "is read-only");
    }
    if (array->dtype != INTEGER(description, R_DTYPE)) {
        PyObject *found = cw_dtype_name(array->dtype);
        if (found) {
            cw_fail(&self->call, &made->name, PyExc_TypeError, "holds %U, but the result is %U; %s",
                    found, dtype_name,
                    made->is_given ? "cast it with ops.cast" : "this library has that turned off");
        }
        Py_XDECREF(found);
        return -1;
    }
    bool fits = array->ndim == made->shape.ndim;
    for (int axis = 0; fits && axis < array->ndim; axis++) {
        fits = array->shape[axis] == made->shape.extents[axis];
    }
    return fits ? 0 : wrong_shape(self, &made->name, array, "but the result has", &made->shape);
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

static void number_launches(fused_call *self) {
    PyObject *groups = ITEM(self->variant, V_GROUPS);
    for (int g = 0, launches = 0; g < PyTuple_Size(groups); g++) {
        PyObject *members = ITEM(ITEM(groups, g), G_RESULTS);
        for (int m = 0; m < PyTuple_Size(members); m++) {
            result *made = &self->results[INTEGER(members, m)];
            int twin = 0;
            while (!same_shape(&self->results[INTEGER(members, twin)].shape, &made->shape)) twin++;
            made->launch = twin == m ? launches++ : self->results[INTEGER(members, twin)].launch;
            for (int i = 0; i < self->argument_count; i++) {
                int *last = &self->arguments[i].last_launch;
                if (has_bit(made->arrays, i) && *last < made->launch) *last = made->launch;
            }
        }
    }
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

static int pack_number(fused_call *self, PyObject *description, void *out) {
    const argument *number = &self->arguments[INTEGER(description, 0)];
    int code = INTEGER(description, 1) >> 8, bits = INTEGER(description, 1) & 0xff;
    if (code != CW_FLOAT) {
        int kind = code == CW_BOOL ? 'b' : 'i';
        return cw_pack_integer(&self->call, &number->name, kind, bits, number->object, out);
    }
    double wide = PyFloat_AsDouble(number->object);
    if (wide == -1 && PyErr_Occurred()) {
        return cw_fail(&self->call, &number->name, PyExc_OverflowError, "is out of range");
    }
    float single = (float)wide;
    memcpy(out, bits == 64 ? (void *)&wide : &single, bits / 8);
    return 0;
}

static int launch_blocks(const cw_sweep *sweep, unsigned blocks) {
    cw_geometry geometry = {{blocks, 1, 1}, {CW_BLOCK, 1, 1}, 0};
    return cw_launch(sweep->context, sweep->kernel, &geometry, sweep->parameters);
}

/* Compute those of a group's results that share a launch with `first`. */
static int launch_group(fused_call *self, PyObject *group, const result *first, uint64_t *numbers) {
    static const cw_array absent;
    PyObject *arrays = ITEM(group, G_ARRAYS), *members = ITEM(group, G_RESULTS);
    int input_count = PyTuple_Size(arrays), count = input_count + PyTuple_Size(members);
    cw_operand operands[count];
    uint64_t needed = 0;
    for (int i = input_count; i < count; i++) {
        const result *made = &self->results[INTEGER(members, i - input_count)];
        if (made->launch == first->launch) needed |= made->arrays;
        view_as(&operands[i], &first->shape, made->launch == first->launch ? &made->array : &absent);
    }
    for (int i = 0; i < input_count; i++) {
        int position = INTEGER(arrays, i);
        const cw_array *array = &self->arguments[position].array;
        view_as(&operands[i], &first->shape, has_bit(needed, position) ? array : &absent);
    }
    void *parameters[1 + CW_MAX_OPERANDS];
    PyObject *positions = ITEM(group, G_NUMBERS);
    for (int i = 0; i < PyTuple_Size(positions); i++) {
        parameters[1 + count + i] = &numbers[INTEGER(ITEM(positions, i), 0)];
    }
    cw_sweep sweep = {first->shape, INTEGER(group, G_LANES), input_count, count, operands,
                      parameters, launch_blocks, &self->call, ITEM(group, G_KERNEL)};
    return cw_run_sweep(&sweep);
}

static int run(fused_call *self, PyObject *given, PyObject *out) {
    if (read_arguments(self, given) || settle_results(self, out)) return -1;
    number_launches(self);
    for (int i = 0; i < self->result_count; i++) {
        if (self->results[i].is_given && refuse_overlap(self, &self->results[i])) return -1;
    }
    PyObject *groups = ITEM(self->variant, V_GROUPS);
    uint64_t numbers[CW_MAX_OPERANDS]; /* by position: no parameter is in two groups */
    for (int g = 0; g < PyTuple_Size(groups); g++) {
        PyObject *wanted = ITEM(ITEM(groups, g), G_NUMBERS);
        for (int i = 0; i < PyTuple_Size(wanted); i++) {
            PyObject *description = ITEM(wanted, i);
            if (pack_number(self, description, &numbers[INTEGER(description, 0)])) return -1;
        }
    }
    for (int g = 0, launches = 0; g < PyTuple_Size(groups); g++) {
        PyObject *members = ITEM(ITEM(groups, g), G_RESULTS);
        for (int m = 0; m < PyTuple_Size(members); m++) {
            const result *made = &self->results[INTEGER(members, m)];
            if (made->launch != launches) continue;
            launches++;
            if (launch_group(self, ITEM(groups, g), made, numbers)) return -1;
        }
    }
    return 0;
}

/* call_fused(function, arguments, out). Its callers pass one argument for each parameter. */
static PyObject *call_fused(PyObject *Py_UNUSED(module), PyObject *const *given,
                            Py_ssize_t Py_UNUSED(count)) {
    PyObject *function = given[0];
    int argument_count = PyTuple_Size(ITEM(function, F_PARAMETERS));
    int result_count = PyTuple_Size(ITEM(function, F_RESULTS));
    argument arguments[argument_count + 1];
    result results[result_count];
    fused_call self = {.function = function,
                       .argument_count = argument_count,
                       .result_count = result_count,
                       .arguments = arguments,
                       .results = results,
                       .returned = PyTuple_New(result_count)};
    if (!self.returned) return NULL;
    cw_begin(&self.call, ITEM(function, F_NAME));
    int failed = run(&self, given[1], given[2]);
    cw_end(&self.call);
    bool is_tuple = ITEM(function, F_RETURNS_TUPLE) == Py_True;
    PyObject *answer = failed ? NULL : Py_NewRef(is_tuple ? self.returned : ITEM(self.returned, 0));
    Py_DECREF(self.returned);
    return answer;
}

int cw_extend_module(PyObject *module) {
    static PyMethodDef functions[] = {
        {"call_fused", (PyCFunction)(void (*)(void))call_fused, METH_FASTCALL, NULL}, {0}};
    return PyModule_AddFunctions(module, functions);
}
