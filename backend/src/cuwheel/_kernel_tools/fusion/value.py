"""What a fused function is given in place of arrays while it is traced."""

import numbers
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeAlias

from cuwheel._kernel_tools.fusion.dtypes import dtype_name
from cuwheel._kernel_tools.fusion.errors import FusionError
from cuwheel._kernel_tools.fusion.operation import ONE_BOUND, Operation, how_to_get, registry

Number: TypeAlias = bool | int | float

# fmt: off
_REDUCTIONS = frozenset((
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum", "dot",
    "log_softmax", "logsumexp", "matmul", "max", "mean", "median", "min", "nansum", "norm", "prod",
    "softmax", "std", "sum", "var",
))
_WHOLE_ARRAY = frozenset((
    "T", "chunk", "contiguous", "device", "item", "length", "ndim", "numel", "permute", "reshape",
    "shape", "size", "split", "transpose", "unsqueeze", "view",
))
# fmt: on
_TORCH_CASTS = {
    "bfloat16": "bfloat16",
    "bool": "bool",
    "double": "float64",
    "float": "float32",
    "half": "float16",
    "int": "int32",
    "long": "int64",
}
_OUTSIDE = "do it outside the fused function, and pass the result in"


class DtypeOf:
    """``value.dtype``. One trace serves all dtypes, so it is only good for a cast."""

    def __init__(self, value: "Value") -> None:
        self.value = value

    def __eq__(self, other: object) -> NoReturn:
        raise FusionError(
            "a fused function cannot branch on a dtype", "write a function for each case"
        )


class NotElementwise(FusionError, AttributeError):
    """Also an AttributeError, so that ``hasattr`` keeps working."""


def as_number(given: object) -> Number | None:
    if isinstance(given, bool):
        return given
    if isinstance(given, numbers.Integral):
        return int(given)
    if isinstance(given, numbers.Real):
        return float(given)
    is_numpy_bool = type(given).__module__ == "numpy" and "bool" in type(given).__name__
    return bool(given) if is_numpy_bool else None


def as_operand(given: object, user: str) -> "Value | Number":
    if isinstance(given, Value):
        return given
    if (number := as_number(given)) is not None:
        return number
    hint = ONE_BOUND if given is None and user == "clip()" else "give a bool, an int or a float"
    if hasattr(given, "shape") and not isinstance(given, numbers.Number):
        hint = "pass every array in as a parameter of a @cuwheel.fuse function"
    raise FusionError(
        f"{user} takes real numbers and the values of a fused function, not {type(given).__name__}",
        hint,
    )


def cast(value: Any, dtype: object) -> "Value":
    """Convert to a dtype: its name, any library's object for it, or another value's ``.dtype``."""
    if isinstance(dtype, DtypeOf):
        return registry["cast_like"](value, dtype.value)
    return registry[f"to_{dtype_name(dtype)}"](value)


def not_elementwise(name: str) -> NotElementwise:
    if name in _REDUCTIONS:
        pairwise = f"; of two values, take ops.{name}imum" if name in ("min", "max") else ""
        return NotElementwise(
            f"{name} is a reduction, and only elementwise operations can be fused",
            _OUTSIDE + pairwise,
        )
    if name in _WHOLE_ARRAY:
        return NotElementwise(
            f"a fused function sees one element at a time, so it has no {name}", _OUTSIDE
        )
    return NotElementwise(f"there is no elementwise operation {name!r}", how_to_get(name))


def _foreign(function: object) -> FusionError:
    name = getattr(function, "__name__", "")
    if name in _REDUCTIONS:
        return not_elementwise(name)
    own = f"cuwheel.ops.{name}" if name in registry else "the functions of cuwheel.ops"
    return FusionError(
        f"another library's {name or 'function'} cannot be traced",
        f"use {own}, and pass every array in as a parameter",
    )


def _forward(name: str) -> Callable[..., "Value"]:
    return lambda *operands: registry[name](*operands)


def _both_ways(name: str) -> tuple[Callable[..., "Value"], Callable[..., "Value"]]:
    return _forward(name), lambda right, left: registry[name](left, right)


class Value:
    """One element of an array, or a number given at call time. A parameter has no ``op``."""

    __slots__ = ("op", "operands")
    __array_priority__ = 1000  # NumPy's scalars then leave their operators to this class.
    __hash__ = object.__hash__

    def __init__(self, op: Operation | None = None, operands: "tuple[Value | Number, ...]" = ()):
        self.op = op
        self.operands = operands

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("sub")
    __mul__, __rmul__ = _both_ways("mul")
    __truediv__, __rtruediv__ = _both_ways("div")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("pow")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("left_shift")
    __rshift__, __rrshift__ = _both_ways("right_shift")
    __lt__, __le__, __gt__, __ge__ = _forward("lt"), _forward("le"), _forward("gt"), _forward("ge")
    __eq__, __ne__ = _forward("eq"), _forward("ne")  # type: ignore[assignment]
    __neg__, __abs__, __invert__ = _forward("neg"), _forward("abs"), _forward("bitwise_not")
    __round__, __floor__, __ceil__ = _forward("round"), _forward("floor"), _forward("ceil")
    astype = to = cast

    def __pos__(self) -> "Value":
        return self

    @property
    def dtype(self) -> DtypeOf:
        return DtypeOf(self)

    def __getattr__(self, name: str) -> "Callable[..., Value]":
        if name in registry:
            return partial(registry[name], self)
        if name in _TORCH_CASTS:
            return partial(cast, self, _TORCH_CASTS[name])
        raise AttributeError(name) if name.startswith("_") else not_elementwise(name)

    def __bool__(self) -> NoReturn:
        raise FusionError(
            "a fused function cannot branch on an array or a parameter: each element has its own "
            "answer",
            "use ops.where(condition, a, b); & | ~ for and, or, not; ops.minimum and ops.maximum",
        )

    def __float__(self) -> NoReturn:
        raise FusionError(
            "a value of a fused function is no Python number",
            "use cuwheel.ops in place of math, and ops.cast in place of int() or float()",
        )

    __int__ = __index__ = __float__

    def __iter__(self) -> NoReturn:
        raise FusionError(
            "a loop or a reduction over an array cannot be fused: it is not elementwise", _OUTSIDE
        )

    def __len__(self) -> NoReturn:
        raise not_elementwise("length")

    def __getitem__(self, *_: object) -> NoReturn:
        raise FusionError(
            "a fused function cannot index an array",
            "pass the slice in, write to one with out=, and select elements with ops.where",
        )

    __setitem__ = __getitem__

    def __matmul__(self, other: object) -> NoReturn:
        raise not_elementwise("matmul")

    __rmatmul__ = __matmul__

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise _foreign(None)

    def __array_function__(self, function: object, *_: object) -> NoReturn:
        raise _foreign(function)

    @classmethod
    def __torch_function__(cls, function: object, *_: object, **__: object) -> NoReturn:
        raise _foreign(function)
