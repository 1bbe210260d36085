/* Turn a Layout tuple into C once, so that no launch has to read it. */
#include "kernel.h"

int cw_parse_layout(PyObject *description, cw_layout *layout) {
    PyObject *dtypes, *members;
    if (!PyArg_ParseTuple(description, "CnUO!O!npp", &layout->kind, &layout->size,
                          &layout->expected, &PyTuple_Type, &members, &PyTuple_Type, &dtypes,
                          &layout->alignment, &layout->writable, &layout->written)) {
        return -1;
    }
    layout->dtype_count = PyTuple_Size(dtypes);
    if (layout->dtype_count > CW_MAX_DTYPES) {
        PyErr_Format(PyExc_ValueError, "a pointer takes at most %d dtypes", CW_MAX_DTYPES);
        return -1;
    }
    for (Py_ssize_t i = 0; i < layout->dtype_count; i++) {
        layout->dtypes[i] = (cw_dtype)PyLong_AsLong(PyTuple_GetItem(dtypes, i));
    }
    if (PyErr_Occurred()) return -1;

    Py_ssize_t count = PyTuple_Size(members);
    if (!count) return 0;
    if (!(layout->members = PyMem_Calloc(count, sizeof(cw_member)))) {
        PyErr_NoMemory();
        return -1;
    }
    layout->member_count = count;
    for (Py_ssize_t i = 0; i < count; i++) {
        cw_member *member = &layout->members[i];
        PyObject *inner;
        if (!PyArg_ParseTuple(PyTuple_GetItem(members, i), "UnOii", &member->name, &member->offset,
                              &inner, &member->first_bit, &member->bit_count) ||
            cw_parse_layout(inner, &member->layout)) {
            return -1;
        }
    }
    return 0;
}

void cw_free_layout(cw_layout *layout) {
    for (Py_ssize_t i = 0; i < layout->member_count; i++) {
        cw_free_layout(&layout->members[i].layout);
    }
    PyMem_Free(layout->members);
}
