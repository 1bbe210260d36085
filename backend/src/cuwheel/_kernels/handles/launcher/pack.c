/* Check one argument against its parameter's layout, and write its bytes. */
#include "kernel.h"

static bool takes_dtype(const cw_layout *pointer, cw_dtype dtype) {
    for (Py_ssize_t i = 0; i < pointer->dtype_count; i++) {
        if (pointer->dtypes[i] == dtype) return true;
    }
    return pointer->dtype_count == 0;
}

static int pack_pointer(cw_call *call, const cw_name *name, const cw_layout *layout,
                        PyObject *value, char *out) {
    if (value == Py_None) return 0;
    cw_array array;
    if (cw_read_array(call, name, value, &array)) return -1;
    if (!takes_dtype(layout, array.dtype)) {
        PyObject *found = cw_dtype_name(array.dtype);
        if (found) {
            cw_fail(call, name, PyExc_TypeError, "must hold %U, not %U", layout->expected, found);
        }
        Py_XDECREF(found);
        return -1;
    }
    if (!cw_is_contiguous(&array)) {
        return cw_fail(call, name, PyExc_ValueError,
                       "is not C-contiguous; pass a contiguous copy of it");
    }
    if (array.read_only && layout->writable) {
        return cw_fail(call, name, PyExc_ValueError,
                       "is read-only, but the kernel's pointer is not const");
    }
    if ((uintptr_t)array.data & (uintptr_t)(layout->alignment - 1)) {
        return cw_fail(call, name, PyExc_ValueError, "must start at a multiple of %zd bytes",
                       layout->alignment);
    }
    memcpy(out, &array.data, sizeof array.data);
    return layout->written ? cw_note_written(call, value, &array) : 0;
}

static int pack_bytes(cw_call *call, const cw_name *name, const cw_layout *layout, PyObject *value,
                      char *out) {
    Py_buffer view;
    if (PyObject_GetBuffer(value, &view, PyBUF_SIMPLE)) {
        PyErr_Clear();
        const char *expected = PyUnicode_AsUTF8AndSize(layout->expected, NULL);
        return expected ? cw_wrong_type(call, name, expected, value) : -1;
    }
    Py_ssize_t length = view.len;
    if (length == layout->size) memcpy(out, view.buf, length);
    PyBuffer_Release(&view);
    if (length == layout->size) return 0;
    return cw_fail(call, name, PyExc_ValueError, "must be %zd bytes long, not %zd", layout->size,
                   length);
}

static int pack_member(cw_call *call, const cw_name *parent, const cw_member *member,
                       PyObject *value, char *out) {
    cw_name name = {member->name, parent, 0};
    out += member->offset;
    if (!member->bit_count) return cw_pack(call, &name, &member->layout, value, out);
    char field[16] = {0};
    if (cw_pack_integer(call, &name, member->layout.kind, member->bit_count, value, field)) {
        return -1;
    }
    for (int from = 0, to = member->first_bit; from < member->bit_count; from++, to++) {
        out[to / 8] |= (char)((field[from / 8] >> from % 8 & 1) << to % 8);
    }
    return 0;
}

/* An array's layout has one member, which stands for each of its items. */
static int pack_items(cw_call *call, const cw_name *name, const cw_layout *layout, PyObject *items,
                      char *out) {
    const cw_layout *item = layout->kind == 'a' ? &layout->members[0].layout : NULL;
    Py_ssize_t count = item ? layout->size / item->size : layout->member_count;
    if (PyTuple_Size(items) != count) {
        return cw_fail(call, name, PyExc_ValueError, "must have %zd items, not %zd", count,
                       PyTuple_Size(items));
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *value = PyTuple_GetItem(items, i);
        if (item ? cw_pack(call, &(cw_name){NULL, name, i}, item, value, out + i * item->size)
                 : pack_member(call, name, &layout->members[i], value, out)) {
            return -1;
        }
    }
    return 0;
}

static int pack_aggregate(cw_call *call, const cw_name *name, const cw_layout *layout,
                          PyObject *value, char *out) {
    if (PyTuple_Check(value)) return pack_items(call, name, layout, value, out);
    if (!PyList_Check(value)) {
        /* An array of the wrong dtype would pass for bytes, so its items are checked instead. */
        if (layout->kind != 'a' || !PySequence_Check(value) || PyBytes_Check(value)) {
            return pack_bytes(call, name, layout, value, out);
        }
    }
    /* Another thread could empty a list, and free its arrays, before the launch. */
    if (!call->held && !(call->held = PyList_New(0))) return -1;
    PyObject *items = PySequence_Tuple(value);
    if (!items) return cw_fail(call, name, PyExc_TypeError, "cannot be read as a sequence");
    int failed = PyList_Append(call->held, items) || pack_items(call, name, layout, items, out);
    Py_DECREF(items);
    return failed ? -1 : 0;
}

int cw_pack(cw_call *call, const cw_name *name, const cw_layout *layout, PyObject *value,
            char *out) {
    switch (layout->kind) {
    case 'p':
        return pack_pointer(call, name, layout, value, out);
    case 'i':
    case 'u':
    case 'b':
        return cw_pack_integer(call, name, layout->kind, (int)layout->size * 8, value, out);
    case 'f':
    case 'h':
        return cw_pack_real(call, name, layout, value, out);
    case 's':
    case 'a':
        return pack_aggregate(call, name, layout, value, out);
    default:
        return pack_bytes(call, name, layout, value, out);
    }
}
