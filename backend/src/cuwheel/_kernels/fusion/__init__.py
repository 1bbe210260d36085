"""Fused elementwise kernels: function -> graph -> typed program -> CUDA -> launch."""
