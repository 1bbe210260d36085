"""Sums, extremes and histograms of NumPy arrays, computed on the GPU in float64.

The package imports with no driver. A routine that needs the GPU then raises ``RuntimeError``.
"""

from mypkg._routines import extremes, histogram, total
from mypkg._runtime import cuda_runtime_version

__all__ = ["cuda_runtime_version", "extremes", "histogram", "total"]
