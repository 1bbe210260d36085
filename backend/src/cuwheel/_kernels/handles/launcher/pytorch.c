/* What PyTorch must know of a launch: a tracer has to see it, and autograd what it wrote. */
#include "launcher.h"

enum { H_FLAGS, H_PROBES, H_RAISE_VERSIONS }; /* Hooks of _torch_hooks.py */

int cw_is_watched(PyObject *hooks) {
    PyObject *flags = PyTuple_GetItem(hooks, H_FLAGS), *probes = PyTuple_GetItem(hooks, H_PROBES);
    for (Py_ssize_t i = PyTuple_Size(flags); i--;) {
        PyObject *flag = PyTuple_GetItem(flags, i);
        PyObject *value = PyDict_GetItem(PyTuple_GetItem(flag, 0), PyTuple_GetItem(flag, 1));
        if (value != PyTuple_GetItem(flag, 2)) return 1;
    }
    int truth = 0;
    for (Py_ssize_t i = PyTuple_Size(probes); i-- && !truth;) {
        PyObject *answer = PyObject_CallNoArgs(PyTuple_GetItem(probes, i));
        truth = answer ? PyObject_IsTrue(answer) : -1;
        Py_XDECREF(answer);
    }
    return truth;
}

int cw_note_written(cw_call *call, PyObject *object, const cw_array *array) {
    if (!array->is_tensor) return 0;
    if (!call->written && !(call->written = PyList_New(0))) return -1;
    return PyList_Append(call->written, object);
}

int cw_raise_versions(cw_call *call) {
    if (!call->written) return 0;
    PyObject *raise = PyTuple_GetItem(call->torch_hooks, H_RAISE_VERSIONS);
    PyObject *answer = PyObject_CallFunctionObjArgs(raise, call->written, NULL);
    Py_XDECREF(answer);
    return answer ? 0 : -1;
}
