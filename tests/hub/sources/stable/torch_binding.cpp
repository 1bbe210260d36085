#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>

#include "kernels.h"
#include "registration.h"

[[gnu::noinline]] inline Tensor helper(const Tensor& x, torch::headeronly::IntHeaderOnlyArrayRef shape) {
    return torch::stable::new_empty(x, shape);
}

Tensor added(const Tensor& x, std::optional<int> by, torch::headeronly::IntHeaderOnlyArrayRef shape) {
    Tensor out = helper(x, shape);
    add(out, x, by.value_or(1));
    return out;
}

Tensor& add_(Tensor& x, double by) {
    add(x, x, by);
    return x;
}

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) {
    ops.def("add(Tensor! out, Tensor x, float by) -> ()");
    ops.def("tally(Tensor x, Tensor!? extra,"  // Under another name than the function's.
            "      Tensor(a!)[] all) -> ()");
    ops.def("add_into(Tensor x, Tensor(a!) out) -> Tensor(a!)");
    ops.def("lost(Tensor! out) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CUDA, ops) {
    ops.impl("tally", TORCH_BOX(&count));
    ops.impl("add_into", TORCH_BOX(&add_into));
}

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
