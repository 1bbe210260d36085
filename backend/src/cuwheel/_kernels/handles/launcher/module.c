/* The extension module and its types.
 *
 * Its state is static, so importing the same file again gives the same types. */
#include "kernel.h"

PyObject *cw_kernel_type;
PyObject *cw_python_reader_for, *cw_python_stream_handle, *cw_python_dtype_name;
static PyObject *image_type;
#ifdef Py_GIL_DISABLED
PyMutex cw_mutex;
#endif

void cw_free_instance(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

static PyObject *new_image(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *code, *archs;
    if (!PyArg_ParseTuple(arguments, "SU", &code, &archs)) return NULL;
    cw_image *self = (cw_image *)PyType_GenericNew(type, arguments, keywords);
    if (!self) return NULL;
    self->code = Py_NewRef(code);
    self->archs = Py_NewRef(archs);
    return (PyObject *)self;
}

static void free_image(PyObject *self) {
    Py_DECREF(((cw_image *)self)->code);
    Py_DECREF(((cw_image *)self)->archs);
    cw_free_instance(self);
}

static PyObject *new_kernel(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *image, *symbol, *name, *description;
    int syncs_grid = 0;
    if (!PyArg_ParseTuple(arguments, "O!SUO|p", image_type, &image, &symbol, &name, &description,
                          &syncs_grid)) {
        return NULL;
    }
    cw_kernel *self = (cw_kernel *)PyType_GenericNew(type, arguments, keywords);
    if (!self) return NULL;
    self->image = (cw_image *)Py_NewRef(image);
    self->symbol = Py_NewRef(symbol);
    self->name = Py_NewRef(name);
    self->syncs_grid = syncs_grid;
    self->description = Py_NewRef(description);
    if (!cw_parse_layout(description, &self->parameters)) return (PyObject *)self;
    Py_DECREF(self);
    return NULL;
}

static void free_kernel(PyObject *object) {
    cw_kernel *self = (cw_kernel *)object;
    cw_free_layout(&self->parameters);
    Py_DECREF(self->image);
    Py_DECREF(self->symbol);
    Py_DECREF(self->name);
    Py_DECREF(self->description);
    cw_free_instance(object);
}

static PyType_Spec image_spec = {
    .name = "_launcher.Image",
    .basicsize = sizeof(cw_image),
    .slots = (PyType_Slot[]){{Py_tp_new, new_image}, {Py_tp_dealloc, free_image}, {0, NULL}},
};

static PyType_Spec kernel_spec = {
    .name = "_launcher.Kernel",
    .basicsize = sizeof(cw_kernel),
    .flags = Py_TPFLAGS_BASETYPE,
    .slots = (PyType_Slot[]){{Py_tp_new, new_kernel}, {Py_tp_dealloc, free_kernel}, {0, NULL}},
};

static PyObject *set_helpers(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *reader_for, *stream_handle, *dtype_name;
    if (!PyArg_ParseTuple(arguments, "OOO", &reader_for, &stream_handle, &dtype_name)) return NULL;
    CW_LOCK();
    if (!cw_python_reader_for) {
        cw_python_reader_for = Py_NewRef(reader_for);
        cw_python_stream_handle = Py_NewRef(stream_handle);
        cw_python_dtype_name = Py_NewRef(dtype_name);
    }
    CW_UNLOCK();
    Py_RETURN_NONE;
}

static int add_type(PyObject *module, PyType_Spec *spec, PyObject **type) {
    CW_LOCK();
    bool is_made = *type || (*type = PyType_FromSpec(spec));
    CW_UNLOCK();
    return is_made ? PyModule_AddType(module, (PyTypeObject *)*type) : -1;
}

static int fill_module(PyObject *module) {
    if (add_type(module, &image_spec, &image_type) ||
        add_type(module, &kernel_spec, &cw_kernel_type) ||
        add_type(module, &cw_configured_spec, &cw_configured_type)) {
        return -1;
    }
    return cw_extend_module ? cw_extend_module(module) : 0;
}

static PyMethodDef module_functions[] = {
    {"configure", (PyCFunction)(void (*)(void))cw_configure, METH_FASTCALL, NULL},
    {"configure_in_operator", (PyCFunction)(void (*)(void))cw_configure_in_operator, METH_FASTCALL,
     NULL},
    {"copy_variable", cw_copy_variable, METH_VARARGS, NULL},
    {"set_helpers", set_helpers, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "_launcher",
    .m_doc = "Checks a kernel's arguments and launches it.",
    .m_methods = module_functions,
    .m_slots = (PyModuleDef_Slot[]){{Py_mod_exec, fill_module},
#ifdef Py_GIL_DISABLED
                                    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
                                    {0, NULL}},
};

PyMODINIT_FUNC PyInit__launcher(void) { return PyModuleDef_Init(&definition); }
