// The only part of a binding that sees PyTorch's headers. It is the same for every module.
#include "bridge.h"

#include <ATen/core/TensorBase.h>
#include <c10/core/Scalar.h>
#include <c10/util/OptionalArrayRef.h>
#include <torch/csrc/Device.h>
#include <torch/csrc/Dtype.h>

#include <exception>
#include <new>
#include <type_traits>

// libtorch_python exports these. The headers that declare them bring all of pybind11 with them.
extern PyObject *THPVariableClass;
PyObject *THPVariable_Wrap(const at::TensorBase &tensor);
namespace torch {
THPDtype *getTHPDtype(at::ScalarType type);
void translate_exception_to_python(const std::exception_ptr &error);
}  // namespace torch

namespace cuwheel {
namespace {

template <class Ours, class Real>
constexpr bool stands_for =
    sizeof(Ours) == sizeof(Real) && alignof(Ours) == alignof(Real) &&
    std::is_trivially_copyable_v<Ours> == std::is_trivially_copyable_v<Real>;

static_assert(stands_for<at::Tensor, ::at::TensorBase>);
static_assert(stands_for<at::Scalar, c10::Scalar>);
static_assert(stands_for<at::ScalarType, c10::ScalarType>);
static_assert(stands_for<at::Device, c10::Device>);
static_assert(stands_for<at::ArrayRef<int64_t>, c10::ArrayRef<int64_t>>);
static_assert(stands_for<at::OptionalArrayRef<int64_t>, c10::OptionalArrayRef<int64_t>>);

template <class Real, class Ours>
const Real &real(const Ours &value) {
    return *reinterpret_cast<const Real *>(&value);
}

}  // namespace

at::Tensor::~Tensor() {
    if (impl) real<::at::TensorBase>(*this).~TensorBase();
}

bool from_python(PyObject *object, at::Tensor &out) {
    if (!PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject *>(THPVariableClass))) {
        return false;
    }
    // Where the Python object keeps its tensor differs between releases; this getter does not.
    // It is called directly, so that no subclass or mode gets to answer in its place.
    static PyObject *getter = PyObject_GetAttrString(THPVariableClass, "_cdata");
    PyObject *address = Py_TYPE(getter)->tp_descr_get(getter, object, THPVariableClass);
    if (!address) return false;
    auto *impl = static_cast<c10::TensorImpl *>(PyLong_AsVoidPtr(address));
    Py_DECREF(address);
    if (!impl) return false;
    using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
    new (&out)::at::TensorBase(Pointer::reclaim_copy(impl));
    return true;
}

bool from_python(PyObject *object, at::Scalar &out) {
    if (PyBool_Check(object)) {
        new (&out) c10::Scalar(object == Py_True);
    } else if (PyComplex_Check(object)) {
        Py_complex number = PyComplex_AsCComplex(object);
        new (&out) c10::Scalar(c10::complex<double>(number.real, number.imag));
    } else if (PyIndex_Check(object) && !PyObject_IsInstance(object, THPVariableClass)) {
        new (&out) c10::Scalar(static_cast<int64_t>(PyLong_AsLongLong(object)));
    } else {
        new (&out) c10::Scalar(PyFloat_AsDouble(object));
    }
    return !PyErr_Occurred();
}

bool from_python(PyObject *object, at::ScalarType &out) {
    if (!THPDtype_Check(object)) return false;
    out = static_cast<at::ScalarType>(reinterpret_cast<THPDtype *>(object)->scalar_type);
    return true;
}

bool from_python(PyObject *object, at::Device &out) {
    if (!THPDevice_Check(object)) return false;
    new (&out) c10::Device(reinterpret_cast<THPDevice *>(object)->device);
    return true;
}

PyObject *to_python(const at::Tensor &value) {
    return THPVariable_Wrap(real<::at::TensorBase>(value));
}

PyObject *to_python(const at::Scalar &value) {
    const auto &scalar = real<c10::Scalar>(value);
    if (scalar.isBoolean()) return PyBool_FromLong(scalar.toBool());
    if (scalar.isIntegral(false)) return PyLong_FromLongLong(scalar.toLong());
    if (!scalar.isComplex()) return PyFloat_FromDouble(scalar.toDouble());
    auto number = scalar.toComplexDouble();
    return PyComplex_FromDoubles(number.real(), number.imag());
}

PyObject *to_python(at::ScalarType value) {
    auto *dtype = torch::getTHPDtype(static_cast<c10::ScalarType>(value));
    return Py_NewRef(reinterpret_cast<PyObject *>(dtype));
}

PyObject *to_python(at::Device value) { return THPDevice_New(real<c10::Device>(value)); }

void raise_caught() {
    try {
        torch::translate_exception_to_python(std::current_exception());
    } catch (...) {
        PyErr_SetString(PyExc_RuntimeError, "the function threw something that is no exception");
    }
}

void throw_no_cuda() {
    TORCH_CHECK(false, "this function calls at::cuda, but the installed PyTorch is a CPU build");
}

}  // namespace cuwheel
