"""Replace PyTorch's operators with your own kernels."""

from cuwheel.torch._override import override

__all__ = ["override"]
