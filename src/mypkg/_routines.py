"""Check and convert the arguments, then call the compiled modules."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mypkg import _edges, _histogram, _reduce


def total(values: ArrayLike) -> float:
    """The sum of all the values, like ``numpy.sum``."""
    return _reduce.total(_flattened(values))


def extremes(values: ArrayLike) -> tuple[float, float]:
    """The least and the greatest value. Both are NaN if any value is, as in NumPy."""
    flat = _flattened(values)
    if flat.size == 0:
        raise ValueError("an empty array has no extremes")
    return _reduce.extremes(flat)


def histogram(
    values: ArrayLike, bins: int = 10, range: tuple[float, float] | None = None
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The counts and the edges of equal bins, like ``numpy.histogram``."""
    flat = _flattened(values)
    if bins < 1:
        raise ValueError(f"bins must be at least 1, not {bins}")
    low, high = range or (extremes(flat) if flat.size else (0.0, 1.0))
    if not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise ValueError(f"the range ({low}, {high}) must be finite and ascending")
    if low == high:
        low, high = low - 0.5, high + 0.5
    edges = np.array(_edges.even_edges(low, high, bins))
    return _histogram.count(flat, edges), edges


def _flattened(values: ArrayLike) -> NDArray[np.float64]:
    return np.asarray(values).astype(np.float64, casting="same_kind", copy=False).ravel()
