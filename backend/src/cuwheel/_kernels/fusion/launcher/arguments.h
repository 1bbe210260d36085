/* The state of one call of a fused function, and the reading of its arguments.
 *
 * The tuples that it reads are the named ones of _fused.py, which says what their fields mean. */
#include "kernel.h"
#include "overlap.h"

enum { F_NAME, F_PARAMETERS, F_RESULTS, F_RETURNS_TUPLE, F_VARIANTS, F_LIBRARIES, F_WITH_TORCH };
enum { V_RESULTS, V_GROUPS };                                                       /* Variant */
enum { R_DTYPE, R_DTYPE_NAME, R_ARRAYS };                                           /* Result */
enum { G_KERNEL, G_LANES, G_ARRAYS, G_RESULTS, G_NUMBERS, G_HOST_STEPS };           /* Group */
enum { L_NUMBER, L_ALLOCATE, L_ALLOCATE_LIKE, L_IS_GRAD_ENABLED };                  /* Library */
enum { A_NUMBER = 0xff00 }; /* in a variant's key, with CW_BOOL, CW_INT or CW_FLOAT */

#define ITEM PyTuple_GetItem
#define INTEGER(tuple, index) PyLong_AsLongLong(PyTuple_GetItem(tuple, index))

typedef struct {
    PyObject *object, *library;
    cw_name name;
    cw_array array;
    int last_launch; /* the last that reads it, or -1 */
    bool is_number;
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
    bool needs_torch;   /* It stopped, with no exception, at what _torch_fused.py handles. */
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
    PyObject *found = PyDict_GetItem(table, key);
    if (found) return found;
    found = PyObject_GetItem(table, key); /* its __missing__ */
    Py_XDECREF(found);
    return found;
}

static PyObject *library_of(const fused_call *self, PyObject *object) {
    return look_up(ITEM(self->function, F_LIBRARIES), (PyObject *)Py_TYPE(object));
}

static int read_array(fused_call *self, const cw_name *name, PyObject *object, cw_array *array) {
    if (cw_read_array(&self->call, name, object, array)) return -1;
    if (array->ndim <= CW_MAX_NDIM) return 0;
    return cw_fail(&self->call, name, PyExc_ValueError, "has over %d axes", CW_MAX_NDIM);
}

/* 1 or 0, or -1 if there is no answer. It drops the reference. */
static int truth_of(PyObject *answer) {
    int truth = answer ? answer == Py_True : -1;
    Py_XDECREF(answer);
    return truth;
}

/* Whether autograd follows a tensor: 1, 0 or -1. An operator's kernel runs below autograd. */
static int wants_gradient(const fused_call *self, PyObject *object, PyObject *library) {
    static CW_PER_THREAD PyObject *key;
    if (!library || (!key && !(key = PyUnicode_InternFromString("requires_grad")))) return -1;
    PyObject *is_enabled = ITEM(library, L_IS_GRAD_ENABLED);
    if (is_enabled == Py_None || self->call.route == CW_IN_OPERATOR) return 0;
    int is_wanted = truth_of(PyObject_GetAttr(object, key));
    return is_wanted == 1 ? truth_of(PyObject_CallNoArgs(is_enabled)) : is_wanted;
}

static int read_arguments(fused_call *self, PyObject *given) {
    uint16_t key[CW_MAX_OPERANDS];
    for (int i = 0; i < self->argument_count; i++) {
        argument *each = &self->arguments[i];
        each->object = ITEM(given, i);
        each->name = (cw_name){ITEM(ITEM(self->function, F_PARAMETERS), i), NULL, 0};
        each->last_launch = -1;
        each->library = library_of(self, each->object);
        if (!each->library) return -1;
        if ((each->is_number = ITEM(each->library, L_NUMBER) != Py_None)) {
            key[i] = A_NUMBER | INTEGER(each->library, L_NUMBER);
            continue;
        }
        if (read_array(self, &each->name, each->object, &each->array)) {
            self->needs_torch = each->array.is_host_scalar && each->array.is_tensor;
            if (self->needs_torch) PyErr_Clear();
            return -1;
        }
        int is_wanted = wants_gradient(self, each->object, each->library);
        self->needs_torch = is_wanted == 1;
        if (is_wanted) return -1;
        key[i] = each->array.dtype;
    }
    PyObject *bytes = PyBytes_FromStringAndSize((char *)key, self->argument_count * sizeof *key);
    self->variant = bytes ? look_up(ITEM(self->function, F_VARIANTS), bytes) : NULL;
    Py_XDECREF(bytes);
    return self->variant ? 0 : -1;
}
