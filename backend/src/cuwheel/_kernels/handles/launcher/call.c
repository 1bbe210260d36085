/* The life of one call, and its error messages. */
#include "launcher.h"

void cw_begin(cw_call *call, PyObject *function) {
    call->function = function;
    call->held = call->torch_hooks = call->written = NULL;
    call->route = CW_DIRECT;
    call->device = -1;
    call->stream = NULL;
    call->stream_origin = CW_STREAM_UNKNOWN;
    call->asked = NULL;
    call->blocking = false;
    call->other_count = 0;
    call->room_used = 0;
}

void cw_end(cw_call *call) {
    Py_CLEAR(call->written);
    if (!call->held) return;
    /* An exporter's deleter may run Python code, which must not see the call's exception. */
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_CLEAR(call->held);
    PyErr_Restore(type, value, traceback);
}

void cw_give_stream(cw_call *call, void *stream) {
    call->stream = stream;
    call->stream_origin = CW_STREAM_GIVEN;
}

int cw_stream_handle(PyObject *stream, void **handle) {
    PyObject *number = PyObject_CallFunctionObjArgs(cw_python_stream_handle, stream, NULL);
    if (!number) return -1;
    *handle = PyLong_AsVoidPtr(number);
    Py_DECREF(number);
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *spell(const cw_name *name) {
    if (!name->parent) return Py_NewRef(name->text);
    PyObject *parent = spell(name->parent);
    if (!parent) return NULL;
    PyObject *text = name->text ? PyUnicode_FromFormat("%U.%U", parent, name->text)
                                : PyUnicode_FromFormat("%U[%zd]", parent, name->index);
    Py_DECREF(parent);
    return text;
}

static PyObject *take_exception(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback) PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

int cw_fail(const cw_call *call, const cw_name *name, PyObject *type, const char *format, ...) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return -1; /* Ctrl-C */
    PyObject *cause = take_exception();
    va_list values;
    va_start(values, format);
    PyObject *complaint = PyUnicode_FromFormatV(format, values);
    va_end(values);
    PyObject *subject = complaint ? spell(name) : NULL;
    if (subject && cause) {
        PyErr_Format(type, "%U(): '%U' %U: %S", call->function, subject, complaint, cause);
        PyObject *error = take_exception();
        PyException_SetCause(error, Py_NewRef(cause));
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_DECREF(error);
    } else if (subject) {
        PyErr_Format(type, "%U(): '%U' %U", call->function, subject, complaint);
    }
    Py_XDECREF(subject);
    Py_XDECREF(complaint);
    Py_XDECREF(cause);
    return -1;
}

int cw_wrong_type(const cw_call *call, const cw_name *name, const char *expected, PyObject *value) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return -1;
    PyErr_Clear();
    PyObject *found = PyType_GetName(Py_TYPE(value));
    if (found) cw_fail(call, name, PyExc_TypeError, "must be %s, not %U", expected, found);
    Py_XDECREF(found);
    return -1;
}
