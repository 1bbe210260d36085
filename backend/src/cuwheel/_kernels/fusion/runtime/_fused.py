"""A fused function at run time, and the tables from which the launcher's ``call_fused`` runs it."""

import functools
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

# All but _libraries are a kernel module's, and lie beside this file only in a built one.
from . import _arrays, _launcher, _libraries  # type: ignore[attr-defined, unused-ignore]
from ._torch_hooks import is_compiling, new_key  # type: ignore[import-not-found, unused-ignore]

# For each parameter: an array's dtype, or bool, int or float for a number.
Arguments: TypeAlias = tuple[str | type, ...]
_Ints: TypeAlias = tuple[int, ...]

_DTYPES = (
    "float16", "bfloat16", "float32", "float64", "uint8", "int8", "int16", "int32", "int64", "bool",
)  # fmt: skip
_WIDENINGS = ((bool, int), (bool, float), (int, float))
_NUMBERS = {0xFF00 | code: kind for kind, code in _libraries.NUMBER_CODES.items()}
NUMBER = {kind.__name__: kind for kind in _NUMBERS.values()}
_LIBRARIES = _libraries.Libraries()


class Result(NamedTuple):
    """An array that a variant returns."""

    dtype: int
    dtype_name: str
    arrays: int  # a bit for each array argument that it is computed from
    positions: _Ints  # the same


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


class Backward(NamedTuple):
    """A backward as a fused function. The rest is as in cuwheel's ``backward.Backward``."""

    function: "Function | None"
    sources: tuple[tuple[str, int], ...]
    terms: tuple[tuple[int, int, _Ints], ...]
    differentiable: tuple[bool, ...]
    obstacles: Mapping[int, str]


class _Table(NamedTuple):
    """All that ``call_fused`` knows of one fused function."""

    name: str
    parameters: tuple[str, ...]
    results: tuple[str, ...]  # their names, for errors
    returns_tuple: bool
    variants: Mapping[bytes, Variant]  # by two bytes for each argument
    libraries: Mapping[type, object]
    with_torch: Callable[[tuple[Any, ...], Any, bool], Any]


def variant(
    kernels: Mapping[str, object],
    results: Sequence[tuple[str, Sequence[int]]],
    groups: Sequence[tuple[str, int, _Ints, _Ints, Sequence[tuple[int, str]], _Ints]],
) -> Variant:
    """Return a ``Variant``, given names for kernels and dtypes, and positions for bits."""
    codes = _arrays.DTYPES
    coded_results = []
    for dtype, positions in results:
        bits = sum(1 << position for position in positions)
        coded_results.append(Result(codes[dtype], dtype, bits, tuple(positions)))
    coded_groups = []
    for symbol, lanes, read, written, numbers, steps in groups:
        coded_numbers = tuple((position, codes[dtype]) for position, dtype in numbers)
        host_steps = struct.pack(f"{len(steps)}Q", *steps)
        coded_groups.append(Group(kernels[symbol], lanes, read, written, coded_numbers, host_steps))
    return Variant(tuple(coded_results), tuple(coded_groups))


class _Variants(dict[bytes, Variant]):
    """The variants by their packed dtypes. ``choose`` supplies each on first use."""

    def __init__(self, choose: Callable[[Arguments], Variant]):
        self._choose = choose

    def __missing__(self, key: bytes) -> Variant:
        given = []
        for code in memoryview(key).cast("H"):
            given.append(_NUMBERS[code] if code in _NUMBERS else _arrays.dtype_name(code))
        return self.setdefault(key, self._choose(tuple(given)))


class Function:
    """A fused function. A ``result_count`` of None means one bare result.

    ``identity`` is the same in every process for the same code, and for no other. ``assigned``
    has the positions of the parameters that are the target of a ``+=`` or its kin.
    """

    def __init__(
        self,
        name: str,
        parameters: tuple[str, ...],
        out: str,
        result_count: int | None,
        identity: str,
        assigned: _Ints,
        choose: Callable[[Arguments], Variant],
        derive: Callable[[Arguments, _Ints], Backward],
    ) -> None:
        self.name = name
        self.parameters = parameters
        self.identity = identity
        self.assigned = assigned
        self.under_autocast: Function | None = None
        self.returns_tuple = result_count is not None
        self.result_names: tuple[str, ...] = (out,)
        if result_count is not None:
            self.result_names = tuple(f"{out}[{index}]" for index in range(result_count))
        self._choose = functools.cache(choose)
        self.backward = functools.cache(derive)
        self.recorder: Callable[..., Any] | None = None
        self.key: str = new_key(self)
        table = _Table(
            name=name,
            parameters=parameters,
            results=self.result_names,
            returns_tuple=self.returns_tuple,
            variants=_Variants(self.variant),
            libraries=_LIBRARIES,
            with_torch=self._call_with_torch,
        )
        self.launch: Callable[..., Any] = functools.partial(vars(_launcher)["call_fused"], table)

    def call(self, arguments: tuple[Any, ...], out: Any) -> Any:
        """Call it with one argument for each parameter."""
        # As in torch, autocast leaves a call with out= alone.
        if self.under_autocast is not None and out is None and _is_under_autocast(arguments):
            return self.under_autocast.call(arguments, out)
        if is_compiling():
            return self._call_with_torch(arguments, out, True)
        return self.launch(arguments, out)

    def variant(self, given: Arguments) -> Variant:
        """Return the variant for these dtypes."""
        for parameter, dtype in zip(self.parameters, given, strict=True):
            if isinstance(dtype, str) and dtype not in _DTYPES:
                raise TypeError(
                    f"{self.name}(): '{parameter}' holds {dtype}, but a fused function takes "
                    + ", ".join(_DTYPES)
                )
        return self._choose(given)

    def torch_operator(self, *arguments: Any) -> Any:
        """Return the ``torch.library`` operator for such arguments: one for each parameter."""
        from . import _torch_fused

        if len(arguments) != len(self.parameters):
            raise TypeError(f"torch_operator() takes examples of ({', '.join(self.parameters)})")
        if self.under_autocast is not None and _is_under_autocast(arguments):
            return self.under_autocast.torch_operator(*arguments)
        return _torch_fused.operator_for(self, arguments, (False,) * len(self.result_names))

    def _call_with_torch(self, arguments: tuple[Any, ...], out: Any, is_watched: bool) -> Any:
        from . import _torch_fused

        call = _torch_fused.call_operator if is_watched else _torch_fused.call_unwatched
        return call(self, arguments, out)


def built(
    name: str,
    parameters: tuple[str, ...],
    out: str,
    result_count: int | None,
    identity: str,
    assigned: _Ints,
    variants: Mapping[Arguments, tuple[Variant, Backward]],
) -> Function:
    """Return a function that has only the variants that were compiled with it."""

    def find(given: Arguments) -> tuple[Variant, Backward]:
        if given in variants:
            return variants[given]
        for declared in variants:
            if _fits(given, declared):
                return variants[declared]
        known = " and ".join(_spelled(parameters, declared) for declared in variants)
        raise TypeError(
            f"{name}() was not built for {_spelled(parameters, given)}, only for {known}. "
            "Add to its dtypes=[...] and build again; "
            "a parameter that takes a number is annotated, as in 'scale: float'"
        )

    def choose(given: Arguments) -> Variant:
        found, _ = find(given)
        return found

    def derive(given: Arguments, _wanted: _Ints) -> Backward:
        _, backward = find(given)  # A built backward has the gradients of all float arrays.
        return backward

    return Function(name, parameters, out, result_count, identity, assigned, choose, derive)


def _spelled(parameters: Sequence[str], arguments: Arguments) -> str:
    """Return a text such as "(x: float32, scale: Python float)"."""
    parts = []
    for parameter, argument in zip(parameters, arguments, strict=True):
        kind = argument if isinstance(argument, str) else f"Python {argument.__name__}"
        parts.append(f"{parameter}: {kind}")
    return f"({', '.join(parts)})"


def _is_under_autocast(arguments: tuple[Any, ...]) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or not torch.is_autocast_enabled():
        return False
    return any(isinstance(each, torch.Tensor) for each in arguments)


def _fits(given: Arguments, declared: Arguments) -> bool:
    """Return whether each argument fits the declared one. A number may widen."""
    for kind, wanted in zip(given, declared, strict=True):
        if kind != wanted and (kind, wanted) not in _WIDENINGS:
            return False
    return True
