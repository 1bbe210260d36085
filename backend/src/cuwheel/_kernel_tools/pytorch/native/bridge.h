// PyTorch's types as plain bytes, and the few things that bridge.cpp does with the real ones.
//
// A generated binding must wait for the user's code to compile, since that yields the signatures.
// It includes none of PyTorch's headers, which would add seconds to that wait. These stand-ins
// are laid out and passed as the real types are; bridge.cpp asserts that.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#pragma GCC visibility push(hidden)
namespace cuwheel {
namespace at {

struct Tensor {
    void *impl = nullptr;  // null until it is read, and once it is moved from

    Tensor() = default;
    Tensor(Tensor &&other) noexcept : impl(other.impl) { other.impl = nullptr; }
    ~Tensor();
};

struct alignas(16) Scalar {
    unsigned char bytes[32];

    ~Scalar() {}  // A type with a destructor is passed by address.
};

enum class ScalarType : int8_t {};

struct Device {
    int8_t type, index;
};

template <class T>
struct ArrayRef {
    const T *first;
    size_t length;

    const T *begin() const { return first; }
    const T *end() const { return first + length; }
};

template <class T>
using OptionalArrayRef = std::optional<ArrayRef<T>>;

}  // namespace at

// Each gives false if the object is of another type. `out` is as its constructor left it.
bool from_python(PyObject *object, at::Tensor &out);
bool from_python(PyObject *object, at::Scalar &out);
bool from_python(PyObject *object, at::ScalarType &out);
bool from_python(PyObject *object, at::Device &out);

PyObject *to_python(const at::Tensor &value);
PyObject *to_python(const at::Scalar &value);
PyObject *to_python(at::ScalarType value);
PyObject *to_python(at::Device value);

// Within a catch block: set the Python error that PyTorch would raise for that exception.
void raise_caught();

[[noreturn]] void throw_no_cuda();

}  // namespace cuwheel
#pragma GCC visibility pop
