"""Tell why a call of an exported host function cannot go into a graph.

It is imported only while torch.compile traces, since the decorator loads the whole compiler.
"""

from . import _torch_private as private
from ._ops import ops  # type: ignore[import-not-found]
from ._torch_guards import has_backward, missing_shape, torch


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def obstacle(name: str, needs_shape: bool, needs_grad: bool) -> str:
    """Say why a call cannot be traced, or return "" if it can."""
    operator = getattr(ops, name).default
    has_kernel = operator.has_kernel_for_dispatch_key
    keys = torch.DispatchKey
    has_shape = has_kernel(keys.Meta)
    # Without a kernel for CUDA, the composite one is the C++ function and gives no shape.
    if not has_shape and has_kernel(keys.CUDA):
        has_shape = has_kernel(keys.CompositeExplicitAutograd)
    if needs_shape and not has_shape:
        return missing_shape(name, f"kernel.ops.{name}.default")
    if needs_grad and not has_backward(operator):
        return (
            f"a graph would have no gradient for {name}; call it under torch.no_grad() or inside "
            "a torch.autograd.Function, or use torch.library.register_autograd"
        )
    private.forget_kernels(operator)  # Or a gradient registered since the last trace is lost.
    return ""
