#include "conversions.h"

#include <torch/csrc/Device.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

namespace cuwheel {

// Not isinstance(), which any object can satisfy through its __class__.
static bool is_tensor(PyObject *object) {
    return PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject *>(THPVariableClass));
}

bool from_python(PyObject *object, std::optional<at::Tensor> &out) {
    if (is_tensor(object)) out.emplace(THPVariable_Unpack(object));
    return out.has_value();
}

bool from_python(PyObject *object, std::optional<at::Scalar> &out) {
    if (PyBool_Check(object)) {
        out.emplace(object == Py_True);
    } else if (PyComplex_Check(object)) {
        Py_complex number = PyComplex_AsCComplex(object);
        out.emplace(c10::complex<double>(number.real, number.imag));
    } else if (PyIndex_Check(object) && !is_tensor(object)) {
        out.emplace(static_cast<int64_t>(PyLong_AsLongLong(object)));
    } else {
        out.emplace(PyFloat_AsDouble(object));
    }
    return !PyErr_Occurred();
}

bool from_python(PyObject *object, std::optional<at::ScalarType> &out) {
    if (THPDtype_Check(object)) out = reinterpret_cast<THPDtype *>(object)->scalar_type;
    return out.has_value();
}

bool from_python(PyObject *object, std::optional<at::Device> &out) {
    if (THPDevice_Check(object)) out = reinterpret_cast<THPDevice *>(object)->device;
    return out.has_value();
}

PyObject *to_python(const at::Tensor &value) { return THPVariable_Wrap(value); }

PyObject *to_python(const at::Scalar &value) {
    if (value.isBoolean()) return PyBool_FromLong(value.toBool());
    if (value.isIntegral(false)) return PyLong_FromLongLong(value.toLong());
    if (!value.isComplex()) return PyFloat_FromDouble(value.toDouble());
    auto number = value.toComplexDouble();
    return PyComplex_FromDoubles(number.real(), number.imag());
}

PyObject *to_python(at::ScalarType value) {
    return Py_NewRef(reinterpret_cast<PyObject *>(torch::getTHPDtype(value)));
}

PyObject *to_python(at::Device value) { return THPDevice_New(value); }

void note_write(PyObject *object) {
    if (PyList_Check(object) || PyTuple_Check(object)) {
        for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); i++) {
            note_write(PySequence_Fast_GET_ITEM(object, i));
        }
    } else if (is_tensor(object) && !THPVariable_Unpack(object).is_inference()) {
        THPVariable_Unpack(object).unsafeGetTensorImpl()->bump_version();
    }
}

void raise_caught() {
    try {
        torch::translate_exception_to_python(std::current_exception());
    } catch (...) {
        PyErr_SetString(PyExc_RuntimeError, "the function threw something that is no exception");
    }
}

void cuwheel_no_cuda() {
    TORCH_CHECK(false, "this function calls at::cuda, but the installed PyTorch is a CPU build");
}

}  // namespace cuwheel

#include "tracing.h"
