/* kernel[grid, block, stream, shared_bytes](arguments) */
#include "kernel.h"

typedef struct {
    PyObject_HEAD
    cw_kernel *kernel;
    PyObject *key; /* what stood in the brackets, which also keeps the stream alive */
    void *stream;
    bool has_stream, is_in_operator;
    cw_geometry geometry;
} configured;

PyObject *cw_configured_type;

static int read_count(const cw_kernel *kernel, const char *what, PyObject *value, unsigned *out) {
    int overflow;
    long count = PyLong_AsLongAndOverflow(value, &overflow);
    if (count >= 0 && count <= INT32_MAX) {
        *out = (unsigned)count;
        return 0;
    }
    PyObject *type = PyErr_Occurred() ? PyExc_TypeError : PyExc_ValueError;
    PyErr_Clear();
    PyErr_Format(type, "%U[...]: '%s' takes integers from 0 to %d, not %R", kernel->name, what,
                 INT32_MAX, value);
    return -1;
}

static int read_extents(const cw_kernel *kernel, const char *what, PyObject *value,
                        unsigned extents[3]) {
    extents[1] = extents[2] = 1;
    if (PyLong_CheckExact(value) || !(PyTuple_Check(value) || PyList_Check(value))) {
        return read_count(kernel, what, value, extents);
    }
    Py_ssize_t count = PySequence_Size(value);
    if (count < 1 || count > 3) {
        PyErr_Format(PyExc_ValueError, "%U[...]: '%s' has one to three dimensions, not %zd",
                     kernel->name, what, count);
        return -1;
    }
    for (Py_ssize_t axis = 0; axis < count; axis++) {
        PyObject *item = PySequence_GetItem(value, axis);
        int failed = !item || read_count(kernel, what, item, &extents[axis]);
        Py_XDECREF(item);
        if (failed) return -1;
    }
    return 0;
}

static int read_configuration(configured *self, PyObject *key) {
    const cw_kernel *kernel = self->kernel;
    Py_ssize_t count = PyTuple_Check(key) ? PyTuple_Size(key) : 1;
    if (count < 2 || count > 4) {
        PyErr_Format(PyExc_TypeError,
                     "%U[...] takes [grid, block] or [grid, block, stream, shared_bytes]",
                     kernel->name);
        return -1;
    }
    if (read_extents(kernel, "grid", PyTuple_GetItem(key, 0), self->geometry.grid) ||
        read_extents(kernel, "block", PyTuple_GetItem(key, 1), self->geometry.block)) {
        return -1;
    }
    if (count > 2 && PyTuple_GetItem(key, 2) != Py_None) {
        self->has_stream = true;
        if (cw_stream_handle(PyTuple_GetItem(key, 2), &self->stream)) return -1;
    }
    if (count < 4) return 0;
    return read_count(kernel, "shared_bytes", PyTuple_GetItem(key, 3),
                      &self->geometry.shared_bytes);
}

static int wrong_count(const cw_kernel *kernel, Py_ssize_t given) {
    PyErr_Format(PyExc_TypeError, "%U(%U) takes %zd arguments, but %zd were given", kernel->name,
                 kernel->parameters.expected, kernel->parameters.member_count, given);
    return -1;
}

/* Put positional and keyword arguments in the parameters' order. */
static int arrange(const cw_call *call, const cw_kernel *kernel, PyObject *const *arguments,
                   Py_ssize_t positional, PyObject *keywords, PyObject **arranged) {
    const cw_member *parameters = kernel->parameters.members;
    Py_ssize_t count = kernel->parameters.member_count;
    if (positional > count) return wrong_count(kernel, positional);
    for (Py_ssize_t i = 0; i < count; i++) arranged[i] = i < positional ? arguments[i] : NULL;
    for (Py_ssize_t k = 0; keywords && k < PyTuple_Size(keywords); k++) {
        cw_name keyword = {PyTuple_GetItem(keywords, k), NULL, 0};
        Py_ssize_t i = 0;
        while (i < count && PyUnicode_Compare(parameters[i].name, keyword.text)) i++;
        if (i == count) {
            return cw_fail(call, &keyword, PyExc_TypeError, "is not among the parameters (%U)",
                           kernel->parameters.expected);
        }
        if (arranged[i]) return cw_fail(call, &keyword, PyExc_TypeError, "was given twice");
        arranged[i] = arguments[positional + k];
    }
    for (Py_ssize_t i = positional; i < count; i++) {
        if (arranged[i]) continue;
        return cw_fail(call, &(cw_name){parameters[i].name, NULL, 0}, PyExc_TypeError,
                       "is missing; the parameters are (%U)", kernel->parameters.expected);
    }
    return 0;
}

static PyObject *dispatch(const configured *self, PyObject *const *arranged, Py_ssize_t count) {
    PyObject *arguments = PyTuple_New(count);
    if (!arguments) return NULL;
    for (Py_ssize_t i = 0; i < count; i++) PyTuple_SetItem(arguments, i, Py_NewRef(arranged[i]));
    return PyObject_CallMethod((PyObject *)self->kernel, "_launch_watched", "ON", self->key,
                               arguments);
}

static PyObject *invoke(PyObject *object, PyObject *const *arguments, Py_ssize_t positional,
                        PyObject *keywords) {
    configured *self = (configured *)object;
    cw_kernel *kernel = self->kernel;
    /* These fit on the stack, since CUDA allows a kernel 32 KiB of parameters. */
    Py_ssize_t count = kernel->parameters.member_count;
    PyObject *arranged[count + 1];
    void *addresses[count + 1];
    char values[kernel->parameters.size + 1] __attribute__((aligned(16)));
    memset(values, 0, sizeof values);

    cw_call call;
    cw_begin(&call, kernel->name);
    if (self->is_in_operator) call.route = CW_IN_OPERATOR;
    if (self->has_stream) cw_give_stream(&call, self->stream);
    int failed = arrange(&call, kernel, arguments, positional, keywords, arranged);
    for (Py_ssize_t i = 0; i < count && !failed; i++) {
        const cw_member *parameter = &kernel->parameters.members[i];
        addresses[i] = values + parameter->offset;
        failed = cw_pack(&call, &(cw_name){parameter->name, NULL, 0}, &parameter->layout,
                         arranged[i], addresses[i]);
    }
    failed = failed || cw_launch(&call, (PyObject *)kernel, &self->geometry, addresses) ||
             cw_raise_versions(&call);
    cw_end(&call);
    if (call.route == CW_TO_DISPATCHER) return dispatch(self, arranged, count);
    return failed ? NULL : Py_NewRef(Py_None);
}

static PyObject *configure(PyObject *kernel, PyObject *key, bool is_in_operator) {
    /* A built-in function, because the stable ABI of 3.11 gives a type no fast way to be called. */
    static PyMethodDef launch = {"launch", (PyCFunction)(void (*)(void))invoke,
                                 METH_FASTCALL | METH_KEYWORDS, "Launch the kernel."};
    PyObject *self = PyType_GenericAlloc((PyTypeObject *)cw_configured_type, 0);
    if (!self) return NULL;
    ((configured *)self)->kernel = (cw_kernel *)Py_NewRef(kernel);
    ((configured *)self)->key = Py_NewRef(key);
    ((configured *)self)->is_in_operator = is_in_operator;
    PyObject *function =
        read_configuration((configured *)self, key) ? NULL : PyCFunction_NewEx(&launch, self, NULL);
    Py_DECREF(self);
    return function;
}

/* The run time calls both with a kernel and a key. */
PyObject *cw_configure(PyObject *Py_UNUSED(module), PyObject *const *given,
                       Py_ssize_t Py_UNUSED(count)) {
    return configure(given[0], given[1], false);
}

PyObject *cw_configure_in_operator(PyObject *Py_UNUSED(module), PyObject *const *given,
                                   Py_ssize_t Py_UNUSED(count)) {
    return configure(given[0], given[1], true);
}

static void free_configured(PyObject *self) {
    Py_DECREF(((configured *)self)->kernel);
    Py_DECREF(((configured *)self)->key);
    cw_free_instance(self);
}

PyType_Spec cw_configured_spec = {
    .name = "_launcher.Configured",
    .basicsize = sizeof(configured),
    .flags = Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, free_configured}, {0, NULL}},
};
