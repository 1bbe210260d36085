// Between Python's objects and PyTorch's C++ types.
//
// A generated binding must wait for the user's code to compile, since that yields the signatures.
// The headers of PyTorch's Python side would add much to that wait, so only conversions.cpp has them.
#pragma once

#include <Python.h>

#include <ATen/core/Tensor.h>

#include <optional>

#pragma GCC visibility push(hidden)
namespace cuwheel {

// Each gives false if the object is of another type.
bool from_python(PyObject *object, std::optional<at::Tensor> &out);
bool from_python(PyObject *object, std::optional<at::Scalar> &out);
bool from_python(PyObject *object, std::optional<at::ScalarType> &out);
bool from_python(PyObject *object, std::optional<at::Device> &out);

PyObject *to_python(const at::Tensor &value);
PyObject *to_python(const at::Scalar &value);
PyObject *to_python(at::ScalarType value);
PyObject *to_python(at::Device value);

// Raise the version of each tensor in an argument, so that autograd notices a write.
void note_write(PyObject *object);

// Within a catch block: set the Python error that PyTorch would raise for that exception.
void raise_caught();

// Run the text of _torch_host.py, which wraps the module's functions. False on a Python error.
bool install_functions(PyObject *module, const char *text);

// Takes the place of each function that a CPU build of PyTorch lacks.
extern "C" void cuwheel_no_cuda();

}  // namespace cuwheel
#pragma GCC visibility pop
