"""Replace PyTorch's operators with your own kernels."""

from cuwheel._kernels.pytorch.override import override

__all__ = ["override"]
