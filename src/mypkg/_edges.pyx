# cython: freethreading_compatible = True
"""A module with no C++ of its own."""


def even_edges(double low, double high, Py_ssize_t bins):
    """The ``bins + 1`` edges that split a range evenly. The last is exactly ``high``."""
    cdef double width = (high - low) / bins
    cdef Py_ssize_t index
    return [index * width + low for index in range(bins)] + [high]
