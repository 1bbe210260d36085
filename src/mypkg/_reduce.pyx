# cython: freethreading_compatible = True
"""A module with a folder of sources, ``_cpp/reduce/``."""

cdef extern from "reduce.hpp" namespace "mypkg" nogil:
    cdef struct Extremes:
        double low
        double high

    double sum_of(const double* values, size_t size) except +
    Extremes extremes_of(const double* values, size_t size) except +


def total(const double[::1] values):
    cdef const double* first = &values[0] if values.shape[0] else NULL
    cdef double result
    with nogil:
        result = sum_of(first, values.shape[0])
    return result


def extremes(const double[::1] values):
    cdef const double* first = &values[0]
    cdef Extremes result
    with nogil:
        result = extremes_of(first, values.shape[0])
    return result.low, result.high
