"""The tables from which the launcher's ``call_fused`` runs a fused function."""

import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

# The first two are a kernel module's, and lie beside this file only in a built one.
from . import _arrays, _launcher, _libraries  # type: ignore[attr-defined, unused-ignore]

# For each parameter: an array's dtype, or bool, int or float for a number.
Arguments: TypeAlias = tuple[str | type, ...]
_Ints: TypeAlias = tuple[int, ...]
Call: TypeAlias = Callable[[tuple[Any, ...], Any], Any]

_DTYPES = (
    *("float16", "bfloat16", "float32", "float64"),
    *("uint8", "int8", "int16", "int32", "int64", "bool"),
)
_NUMBERS = {0xFF00 | code: kind for kind, code in _libraries.NUMBER_CODES.items()}
NUMBER = {kind.__name__: kind for kind in _NUMBERS.values()}
_LIBRARIES = _libraries.Libraries()


class Result(NamedTuple):
    """An array that a variant returns."""

    dtype: int
    dtype_name: str
    arrays: int  # a bit for each array argument that it is computed from


class Group(NamedTuple):
    """A kernel. It takes a layout, then these arguments, results and numbers."""

    kernel: object
    lanes: int
    arrays: tuple[int, ...]
    results: tuple[int, ...]
    numbers: tuple[tuple[int, int], ...]  # each with its dtype; ~n is the host's step at place n
    host_steps: bytes


class Variant(NamedTuple):
    """The results and kernels of a function for one set of dtypes."""

    results: tuple[Result, ...]
    groups: tuple[Group, ...]


class Function(NamedTuple):
    """All that ``call_fused`` knows of one fused function."""

    name: str
    parameters: tuple[str, ...]
    results: tuple[str, ...]  # their names, for errors
    returns_tuple: bool
    variants: Mapping[bytes, Variant]  # by two bytes for each argument
    libraries: Mapping[type, object]


def variant(
    kernels: Mapping[str, object],
    results: Sequence[tuple[str, Sequence[int]]],
    groups: Sequence[tuple[str, int, _Ints, _Ints, Sequence[tuple[int, str]], _Ints]],
) -> Variant:
    """Return a ``Variant``, given names for kernels and dtypes, and positions for bits."""
    codes = _arrays.DTYPES
    return Variant(
        tuple(Result(codes[dtype], dtype, sum(1 << i for i in read)) for dtype, read in results),
        tuple(
            Group(
                kernels[name],
                lanes,
                read,
                written,
                tuple((position, codes[dtype]) for position, dtype in numbers),
                struct.pack(f"{len(steps)}Q", *steps),
            )
            for name, lanes, read, written, numbers, steps in groups
        ),
    )


class _Variants(dict[bytes, Variant]):
    """The variants by their packed dtypes. ``choose`` supplies each on first use."""

    def __init__(
        self, name: str, parameters: Sequence[str], choose: Callable[[Arguments], Variant]
    ):
        self._name, self._parameters, self._choose = name, parameters, choose

    def __missing__(self, key: bytes) -> Variant:
        given = tuple(_NUMBERS.get(c) or _arrays.dtype_name(c) for c in memoryview(key).cast("H"))
        for parameter, dtype in zip(self._parameters, given, strict=True):
            if isinstance(dtype, str) and dtype not in _DTYPES:
                raise TypeError(
                    f"{self._name}(): '{parameter}' holds {dtype}, but a fused function takes "
                    + ", ".join(_DTYPES)
                )
        return self.setdefault(key, self._choose(given))


def function(
    name: str,
    parameters: tuple[str, ...],
    out: str,
    result_count: int | None,
    choose: Callable[[Arguments], Variant],
) -> Call:
    """Return a callable that takes a tuple of all arguments, and ``out``.

    A ``result_count`` of None means one bare result.
    """
    results = (out,) if result_count is None else tuple(f"{out}[{i}]" for i in range(result_count))
    variants = _Variants(name, parameters, choose)
    table = Function(name, parameters, results, result_count is not None, variants, _LIBRARIES)
    return functools.partial(vars(_launcher)["call_fused"], table)


def built(
    name: str,
    parameters: tuple[str, ...],
    out: str,
    result_count: int | None,
    variants: Mapping[Arguments, Variant],
) -> Call:
    """Return a ``function`` that has only the variants that were compiled with it."""

    def spell(arguments: Arguments) -> str:
        kinds = (a if isinstance(a, str) else f"Python {a.__name__}" for a in arguments)
        return f"({', '.join(f'{p}: {kind}' for p, kind in zip(parameters, kinds, strict=True))})"

    def choose(given: Arguments) -> Variant:
        for declared in (given, *variants):
            if declared in variants and all(map(_stands_for, given, declared)):
                return variants[declared]
        raise TypeError(
            f"{name}() was not built for {spell(given)}, only for "
            f"{' and '.join(map(spell, variants))}. Add to its dtypes=[...] and build again; "
            "a parameter that takes a number is annotated, as in 'scale: float'"
        )

    return function(name, parameters, out, result_count, choose)


def _stands_for(given: str | type, declared: str | type) -> bool:
    """Return whether an argument fits a declared one. A number may widen."""
    return given == declared or (given, declared) in ((bool, int), (bool, float), (int, float))
