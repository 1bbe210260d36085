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

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) { ops.def("add(Tensor! out, Tensor x, float by) -> ()"); }

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
