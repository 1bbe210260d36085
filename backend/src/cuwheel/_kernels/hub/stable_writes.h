// Tells autograd that an operator writes to a tensor, which the dispatcher does not do.
#pragma once

#include <torch/csrc/stable/stableivalue_conversions.h>
#include <torch/csrc/stable/tensor.h>

// The stable ABI has no function that raises a version counter. Copying a tensor onto itself
// raises it and moves nothing.
static inline void note_write(const torch::stable::Tensor& tensor) {
    if (!tensor.defined()) return;
    StableIValue stack[] = {torch::stable::detail::from(tensor)};
    TORCH_ERROR_CODE_CHECK(torch_call_dispatcher("aten::is_inference", "", stack, TORCH_ABI_VERSION));
    if (torch::stable::detail::to<bool>(stack[0])) return;  // It has no counter.
    const bool records = aoti_torch_grad_mode_is_enabled();
    aoti_torch_grad_mode_set_enabled(false);
    const AOTITorchError status = aoti_torch_copy_(tensor.get(), tensor.get(), 0);
    aoti_torch_grad_mode_set_enabled(records);
    TORCH_ERROR_CODE_CHECK(status);
}
