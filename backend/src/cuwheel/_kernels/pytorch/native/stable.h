// The conversions for the types of PyTorch's stable ABI.
#pragma once

#include "binding.h"

#include <torch/csrc/stable/device.h>
#include <torch/csrc/stable/tensor.h>

#pragma GCC visibility push(hidden)
namespace cuwheel {

// Its handle owns an at::Tensor on the heap.
template <>
struct Convert<torch::stable::Tensor> {
    static std::string name() { return "Tensor"; }
    static bool read(PyObject *object, std::optional<torch::stable::Tensor> &out, Keeper &) {
        std::optional<at::Tensor> tensor;
        if (!from_python(object, tensor)) return false;
        out.emplace(reinterpret_cast<AtenTensorHandle>(new at::Tensor(std::move(*tensor))));
        return true;
    }
    static PyObject *write(const torch::stable::Tensor &value) {
        return to_python(*reinterpret_cast<at::Tensor *>(value.get()));
    }
};

template <>
struct Convert<torch::stable::Device> {
    static std::string name() { return "torch.device"; }
    static bool read(PyObject *object, std::optional<torch::stable::Device> &out, Keeper &) {
        std::optional<at::Device> device;
        if (from_python(object, device)) out.emplace(device->type(), device->index());
        return out.has_value();
    }
    static PyObject *write(const torch::stable::Device &value) {
        return to_python(at::Device(value.type(), value.index()));
    }
};

template <class T>
struct Convert<c10::HeaderOnlyArrayRef<T>> : ConvertList<T> {
    static bool read(PyObject *object, std::optional<c10::HeaderOnlyArrayRef<T>> &out, Keeper &keeper) {
        auto *items = ConvertList<T>::read_items(object, keeper);
        if (items) out.emplace(items->data(), items->size());
        return items;
    }
};

}  // namespace cuwheel
#pragma GCC visibility pop
