/* Python numbers to the bytes of C++ ones. CUDA's hosts are all little-endian. */
#include "kernel.h"

#include <math.h>

/* A GPU array of one element converts to a number, but by waiting for the GPU. */
static bool is_gpu_array(PyObject *value) {
    return PyObject_HasAttrString((PyObject *)Py_TYPE(value), "__cuda_array_interface__");
}

/* NumPy's bool has no __index__. */
static bool is_foreign_bool(PyObject *value) {
    Py_buffer view;
    if (PyObject_GetBuffer(value, &view, PyBUF_RECORDS_RO)) {
        PyErr_Clear();
        return false;
    }
    bool is_bool = view.ndim == 0 && view.format && !strcmp(view.format, "?");
    PyBuffer_Release(&view);
    return is_bool;
}

static PyObject *as_int(PyObject *value, int kind) {
    if (PyLong_CheckExact(value)) return Py_NewRef(value);
    if (PyLong_Check(value)) return PyNumber_Index(value);
    if (is_gpu_array(value)) return NULL;
    return kind == 'b' && is_foreign_bool(value) ? PyNumber_Long(value) : PyNumber_Index(value);
}

/* The slow way, for numbers past 63 bits. */
static bool write_wide(PyObject *number, bool is_signed, int bits, char *out) {
    PyObject *method = PyObject_GetAttrString(number, "to_bytes");
    PyObject *arguments = Py_BuildValue("(is)", bits / 8, "little");
    PyObject *keywords = Py_BuildValue("{si}", "signed", is_signed);
    PyObject *bytes =
        method && arguments && keywords ? PyObject_Call(method, arguments, keywords) : NULL;
    bool fits = bytes != NULL;
    if (fits) memcpy(out, PyBytes_AsString(bytes), bits / 8);
    PyErr_Clear();
    Py_XDECREF(bytes);
    Py_XDECREF(keywords);
    Py_XDECREF(arguments);
    Py_XDECREF(method);
    return fits;
}

static bool write_integer(PyObject *number, bool is_signed, int bits, char *out) {
    int overflow;
    long long value = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (overflow || bits > 64) return bits >= 64 && write_wide(number, is_signed, bits, out);
    long long excess = value >> (is_signed || bits == 64 ? bits - 1 : bits);
    if (excess != 0 && !(is_signed && excess == -1)) return false;
    memcpy(out, &value, (bits + 7) / 8);
    return true;
}

int cw_pack_integer(cw_call *call, const cw_name *name, int kind, int bits, PyObject *value,
                    char *out) {
    PyObject *number = as_int(value, kind);
    if (!number) return cw_wrong_type(call, name, kind == 'b' ? "a bool" : "an integer", value);
    bool fits = write_integer(number, kind == 'i', kind == 'b' ? 1 : bits, out);
    if (!fits && kind == 'b') {
        cw_fail(call, name, PyExc_OverflowError, "is %S, which is neither True nor False", number);
    } else if (!fits) {
        cw_fail(call, name, PyExc_OverflowError, "is %S, which is out of range for %s%d", number,
                kind == 'i' ? "int" : "uint", bits);
    }
    Py_DECREF(number);
    return fits ? 0 : -1;
}

/* Round once, to nearest even, to a 16-bit format. False if a finite value becomes infinite. */
static bool write_narrow(double value, int fraction_bits, char *out) {
    int bias = (1 << (14 - fraction_bits)) - 1;
    uint32_t infinity = (uint32_t)(2 * bias + 1) << fraction_bits, magnitude;
    if (!isfinite(value)) {
        magnitude = isnan(value) ? infinity | 1u << (fraction_bits - 1) : infinity;
    } else {
        int exponent = fabs(value) < ldexp(1, 1 - bias) ? 1 - bias : ilogb(value);
        /* The leading 1, or a carry out of the fraction, adds itself to the exponent field. */
        magnitude = ((uint32_t)(exponent + bias - 1) << fraction_bits) +
                    (uint32_t)nearbyint(ldexp(fabs(value), fraction_bits - exponent));
        if (magnitude >= infinity) return false;
    }
    uint16_t encoded = (uint16_t)(magnitude | (signbit(value) ? 0x8000 : 0));
    memcpy(out, &encoded, sizeof encoded);
    return true;
}

static bool write_real(double value, const cw_layout *layout, char *out) {
    if (layout->size == 2) return write_narrow(value, layout->kind == 'h' ? 7 : 10, out);
    if (layout->size == 8) {
        memcpy(out, &value, sizeof value);
        return true;
    }
    float single = (float)value;
    memcpy(out, &single, sizeof single);
    return isfinite(single) || !isfinite(value);
}

int cw_pack_real(cw_call *call, const cw_name *name, const cw_layout *layout, PyObject *value,
                 char *out) {
    if (!PyFloat_CheckExact(value) && !PyLong_CheckExact(value) && is_gpu_array(value)) {
        return cw_wrong_type(call, name, "a real number", value);
    }
    double number = PyFloat_AsDouble(value);
    if (number == -1.0 && PyErr_Occurred()) {
        if (!PyErr_ExceptionMatches(PyExc_OverflowError)) {
            return cw_wrong_type(call, name, "a real number", value);
        }
        PyErr_Clear();
    } else if (write_real(number, layout, out)) {
        return 0;
    }
    return cw_fail(call, name, PyExc_OverflowError, "is %S, which is out of range for %U", value,
                   layout->expected);
}
