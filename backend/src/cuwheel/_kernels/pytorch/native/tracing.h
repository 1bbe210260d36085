// Runs _torch_host.py for a module, and sends each call of its functions the right way.
// It is compiled as a part of conversions.cpp, so that PyTorch's headers are read once.
#pragma once

#include <c10/core/impl/TorchDispatchModeTLS.h>

namespace cuwheel {

// Other dispatch modes only watch, as a counter of operations does.
static bool is_tracing() {
    using c10::DispatchKey;
    using Key = c10::impl::TorchDispatchModeKey;
    using Modes = c10::impl::TorchDispatchModeTLS;
    const auto local = c10::impl::tls_local_dispatch_key_set();
    const auto keys = local.included_ - local.excluded_;
    if (keys.has(DispatchKey::Tracer) || keys.has(DispatchKey::PreDispatch)) return true;
    return keys.has(DispatchKey::Python) && (Modes::get_mode(Key::PROXY) || Modes::get_mode(Key::FAKE) ||
                                             Modes::get_mode(Key::FUNCTIONAL));
}

// A fake tensor claims a device, and its storage is on none.
static bool holds_fake(PyObject *object, int depth = 3) {
    if (PyList_Check(object) || PyTuple_Check(object)) {
        for (Py_ssize_t i = 0; depth && i < PySequence_Fast_GET_SIZE(object); i++) {
            if (holds_fake(PySequence_Fast_GET_ITEM(object, i), depth - 1)) return true;
        }
        return false;
    }
    if (!is_tensor(object)) return false;
    const at::Tensor &tensor = THPVariable_Unpack(object);
    return tensor.key_set().has(c10::DispatchKey::Python) && tensor.has_storage() &&
           tensor.storage().device_type() == c10::kMeta && !tensor.key_set().has(c10::DispatchKey::Meta);
}

static PyObject *call_function(PyObject *self, PyObject *given, PyObject *named) {
    static PyObject *const direct = PyUnicode_InternFromString("__wrapped__");
    static PyObject *const traced = PyUnicode_InternFromString("_traced");
    bool is_traced = is_tracing() || holds_fake(given);
    PyObject *value;
    for (Py_ssize_t at = 0; named && PyDict_Next(named, &at, nullptr, &value);) {
        is_traced |= holds_fake(value);
    }
    PyObject *function = PyObject_GetAttr(self, is_traced ? traced : direct);
    PyObject *result = function ? PyObject_Call(function, given, named) : nullptr;
    Py_XDECREF(function);
    return result;
}

bool install_functions(PyObject *module, const char *text) {
    const char *name = PyModule_GetName(module);
    // Dynamo finds a function's globals through sys.modules.
    PyObject *own = name ? PyImport_AddModule((std::string(name) + "._operators").c_str()) : nullptr;
    if (!own || PyModule_AddObjectRef(own, "__builtins__", PyEval_GetBuiltins()) ||
        PyModule_AddObjectRef(own, "_module", module)) {
        return false;
    }
    PyObject *globals = PyModule_GetDict(own);
    PyObject *code = Py_CompileString(text, "<cuwheel's host functions>", Py_file_input);
    PyObject *result = code ? PyEval_EvalCode(code, globals, globals) : nullptr;
    Py_XDECREF(code);
    if (!result) return false;
    Py_DECREF(result);
    reinterpret_cast<PyTypeObject *>(PyDict_GetItemString(globals, "HostFunction"))->tp_call = call_function;
    return true;
}

}  // namespace cuwheel
