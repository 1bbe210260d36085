"""Replace PyTorch's operators with your own kernels."""

from cuwheel._kernel_tools.pytorch.override import override

__all__ = ["override"]
