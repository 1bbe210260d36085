"""Symbolic values, which stand for arrays during tracing, and the operations on them.

Calling an ``Operation`` gives a ``Value``, and each operator of a ``Value`` calls an ``Operation``.
``builtin_operations`` and ``cuwheel.ops.register`` fill the registry in which it finds them.
"""

# ruff: noqa: SLF001 (any public name of a Value would hide an operation of that name)

import numbers
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Never, NoReturn

from cuwheel._kernels.fusion.dtypes import KINDS, Number, as_number, dtype_name
from cuwheel._kernels.fusion.fusion_error import FusionError

registry: dict[str, "Operation"] = {}
casts: dict[str, "Operation"] = {}
"""The cast to each dtype."""
handlers: dict[str, Callable[..., Any]] = {}
"""What traces an "assign" such as ``+=``, a "method", a "torch" function and a "numpy" one."""

# fmt: off
_REDUCTIONS = frozenset((
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum", "dot",
    "log_softmax", "logsumexp", "matmul", "max", "mean", "median", "min", "nansum", "norm", "prod",
    "softmax", "std", "sum", "var",
))
_WHOLE_ARRAY_ATTRIBUTES = frozenset((
    "T", "chunk", "device", "dim", "expand_as", "flatten", "glu", "item", "length", "ndim", "numel",
    "permute", "reshape", "shape", "size", "split", "transpose", "unsqueeze", "view", "view_as",
))
# fmt: on
_OUTSIDE_HINT = "do it outside the fused function, and pass the result in"
_ONE_BOUND_HINT = "to clip on one side only, use ops.minimum or ops.maximum"
# What other libraries choose by a keyword.
_KEYWORD_HINTS = {
    "clip": f"write ops.clip(x, low, high); {_ONE_BOUND_HINT}",
    "gelu": "the tanh approximation is ops.gelu_tanh",
}


@dataclass(frozen=True, eq=False)
class Operation:
    """An elementwise operation.

    Call it inside a fused function. ``cuwheel.ops.register`` makes one.
    """

    name: str
    arity: int
    expressions: Mapping[str, str] = field(repr=False)
    """CUDA for each kind of operand that it takes: "bool", "int" or "float"."""
    result: str | None = None
    """Its dtype, if that is not the operands'."""
    commutative: bool = False
    definitions: tuple[str, ...] = field(default=(), repr=False)
    derivative: Callable[..., object] | None = field(default=None, repr=False)
    """What ``register`` was given. The built-in operations have theirs in ``derivatives``."""

    def __call__(self, *operands: Any, **keywords: Never) -> "Value":
        if keywords:
            raise FusionError(
                f"{self.name}() takes no keyword, such as {next(iter(keywords))}=",
                _KEYWORD_HINTS.get(self.name, "give its operands by position"),
            )
        self.check_count(len(operands))
        result = Value(self, tuple(_as_operand(each, self.name) for each in operands))
        return Value(unrecorded, (result,)) if gradients_are_off() else result

    def check_count(self, count: int) -> None:
        """Raise unless the operation takes ``count`` operands."""
        if count != self.arity:
            wanted = "1 operand" if self.arity == 1 else f"{self.arity} operands"
            raise FusionError(f"{self.name}() takes {wanted}, not {count}")


class Mark(Operation):
    """An operation that gives its operand as it is, and matters only to gradients."""


detach = Mark("detach", 1, dict.fromkeys(KINDS, "{0}"))
unrecorded = Mark("unrecorded", 1, detach.expressions)
"""It marks a result of ``torch.no_grad()`` or an ``autograd.Function``, which look the same."""


def gradients_are_off() -> bool:
    """Whether the program has imported torch, and turned its gradients off."""
    torch: Any = sys.modules.get("torch")
    return hasattr(torch, "is_grad_enabled") and not torch.is_grad_enabled()


class StandIn:
    """An argument for which torch hands a call of its functions over."""

    __slots__ = ()

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return handlers["torch"](func, args, kwargs or {})


class DtypeOf(StandIn):
    """The type of ``value.dtype``. One trace serves all dtypes, so it is only good for a cast."""

    def __init__(self, value: "Value") -> None:
        self.value = value

    def _refuse(self, *_: object) -> NoReturn:
        raise FusionError(
            "a fused function cannot branch on a dtype", "write a function for each case"
        )

    __eq__ = __hash__ = __str__ = __repr__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise NotElementwise(
            f"a fused function cannot read a dtype's {name}", "write a function for each case"
        )


class NotElementwise(FusionError, AttributeError):
    """The error for a name that is no elementwise operation.

    It is also an AttributeError, so that ``hasattr`` keeps working.
    """


def find_operation(name: str) -> Operation:
    """Return the registered operation of that name."""
    if name not in registry:
        raise FusionError(f"there is no operation {name!r}", _unknown_name_hint(name))
    return registry[name]


def _unknown_name_hint(name: str) -> str:
    import difflib

    guesses = difflib.get_close_matches(name.lower(), registry, n=1, cutoff=0.65)
    return f"did you mean {guesses[0]}?" if guesses else "add it with cuwheel.ops.register"


def latest(value: "Value") -> "Value":
    """Return what a value holds now, after any in-place operation on it."""
    if isinstance(value._latest, FusionError):
        raise value._latest
    return value if value._latest is None else value._latest


def _as_operand(given: object, function: str) -> "Value | Number":
    """Return a traced value or a Python number. ``function`` is named in the error."""
    if isinstance(given, Value):
        return latest(given)
    number = as_number(given)
    if number is None:
        raise not_an_operand(given, function)
    return number


def not_an_operand(given: object, function: str) -> FusionError:
    """Return the error for an operand that is neither traced nor a number."""
    if hasattr(given, "shape") and not isinstance(given, numbers.Number):
        hint = "pass every array in as a parameter of a @cuwheel.fuse function"
    elif given is None and function == "clip":
        hint = _ONE_BOUND_HINT
    else:
        hint = "give a bool, an int or a float"
    return FusionError(
        f"{function}() takes real numbers and the values of a fused function, "
        f"not {type(given).__name__}",
        hint,
    )


def cast(value: Any, dtype: object) -> "Value":
    """Convert to a dtype: its name, any library's object for it, or another value's ``.dtype``."""
    if isinstance(dtype, DtypeOf):
        return registry["cast_like"](value, dtype.value)
    if isinstance(dtype, Value):
        raise FusionError("an array or a parameter is no dtype", "cast to its .dtype")
    return casts[dtype_name(dtype)](value)


def not_elementwise(name: str) -> NotElementwise:
    """Return the error that says why ``name`` cannot be used in a fused function."""
    if name in _REDUCTIONS:
        pairwise = f"; of two values, take ops.{name}imum" if name in ("min", "max") else ""
        return NotElementwise(
            f"{name} is a reduction, and only elementwise operations can be fused",
            _OUTSIDE_HINT + pairwise,
        )
    if name in _WHOLE_ARRAY_ATTRIBUTES:
        return NotElementwise(
            f"a fused function sees one element at a time, so it has no {name}", _OUTSIDE_HINT
        )
    return NotElementwise(f"there is no elementwise operation {name!r}", _unknown_name_hint(name))


def cannot_trace(library: str, name: str) -> FusionError:
    """Return the error for a function of torch or NumPy that fused functions do not have."""
    if name in _REDUCTIONS | _WHOLE_ARRAY_ATTRIBUTES:
        return not_elementwise(name)
    own = f"cuwheel.ops.{name}" if name in registry else "the functions of cuwheel.ops"
    return FusionError(
        f"{library}'s {name} cannot be traced", f"use {own}, and pass every array in as a parameter"
    )


def _operator(name: str) -> Callable[..., "Value"]:
    """Return a method that calls an operation, which need not be registered yet."""
    return lambda *operands: registry[name](*operands)


def _operator_and_reflection(name: str) -> tuple[Callable[..., "Value"], Callable[..., "Value"]]:
    """Return a pair of methods such as ``__add__`` and ``__radd__``."""
    return _operator(name), lambda right, left: registry[name](left, right)


def _assignment(name: str, symbol: str) -> Callable[..., "Value"]:
    """Return a method such as ``__iadd__``."""

    def method(target: "Value", other: object) -> "Value":
        assigned: Value = handlers["assign"](symbol, target, registry[name](target, other))
        return assigned

    return method


class Value(StandIn):
    """One element of an array, or a number given at call time. A parameter has no ``op``."""

    __slots__ = ("_latest", "_sharing", "_writers", "op", "operands")

    def __init__(self, op: Operation | None = None, operands: "tuple[Value | Number, ...]" = ()):
        self.op = op
        self.operands = operands
        # For ``writes``. Earlier users of a value keep seeing its ``op`` and ``operands``.
        self._latest: Value | FusionError | None = None
        self._sharing: list[Value] | None = None
        self._writers: list[tuple[str, Value]] | None = None

    __add__, __radd__ = _operator_and_reflection("add")
    __sub__, __rsub__ = _operator_and_reflection("sub")
    __mul__, __rmul__ = _operator_and_reflection("mul")
    __truediv__, __rtruediv__ = _operator_and_reflection("div")
    __floordiv__, __rfloordiv__ = _operator_and_reflection("floor_divide")
    __mod__, __rmod__ = _operator_and_reflection("remainder")
    __pow__, __rpow__ = _operator_and_reflection("pow")
    __and__, __rand__ = _operator_and_reflection("bitwise_and")
    __or__, __ror__ = _operator_and_reflection("bitwise_or")
    __xor__, __rxor__ = _operator_and_reflection("bitwise_xor")
    __lshift__, __rlshift__ = _operator_and_reflection("left_shift")
    __rshift__, __rrshift__ = _operator_and_reflection("right_shift")
    __iadd__ = _assignment("add", "+=")
    __isub__ = _assignment("sub", "-=")
    __imul__ = _assignment("mul", "*=")
    __itruediv__ = _assignment("div", "/=")
    __ifloordiv__ = _assignment("floor_divide", "//=")
    __imod__ = _assignment("remainder", "%=")
    __ipow__ = _assignment("pow", "**=")
    __iand__ = _assignment("bitwise_and", "&=")
    __ior__ = _assignment("bitwise_or", "|=")
    __ixor__ = _assignment("bitwise_xor", "^=")
    __ilshift__ = _assignment("left_shift", "<<=")
    __irshift__ = _assignment("right_shift", ">>=")
    __lt__ = _operator("lt")
    __le__ = _operator("le")
    __gt__ = _operator("gt")
    __ge__ = _operator("ge")
    __eq__ = _operator("eq")  # type: ignore[assignment]
    __ne__ = _operator("ne")  # type: ignore[assignment]
    __neg__ = _operator("neg")
    __abs__ = _operator("abs")
    __invert__ = _operator("bitwise_not")
    __round__ = _operator("round")
    __floor__ = _operator("floor")
    __ceil__ = _operator("ceil")
    astype = cast

    def to(value, dtype: Any = None, *more: Any, **keywords: Any) -> "Value":
        """Convert to a dtype, or to that of another value."""
        converted: Value = handlers["method"](value, "to")(dtype, *more, **keywords)
        return converted

    def __pos__(self) -> "Value":
        return self

    @property
    def dtype(self) -> DtypeOf:
        """A stand-in for the value's dtype, to cast another value to."""
        return DtypeOf(self)

    def __getattr__(self, name: str) -> "Callable[..., Value]":
        if name.startswith("_"):
            raise AttributeError(name)
        method: Callable[..., Value] = handlers["method"](self, name)
        return method

    def __bool__(self) -> NoReturn:
        raise FusionError(
            "a fused function cannot branch on an array or a parameter: each element has its own "
            "answer",
            "use ops.where(condition, a, b); & | ~ for and, or, not; ops.minimum and ops.maximum",
        )

    def __hash__(self) -> NoReturn:
        raise FusionError(
            "a fused function cannot look an array or a parameter up in a set or a dict",
            "use ops.where(x == key, a, b)",
        )

    def __float__(self) -> NoReturn:
        raise FusionError(
            "a value of a fused function is no Python number",
            "use cuwheel.ops in place of math, and ops.cast in place of int() or float()",
        )

    __int__ = __index__ = __float__

    def __repr__(self, *_: object) -> NoReturn:
        raise FusionError(
            "a fused function cannot turn an array or a parameter into text",
            "print it outside the fused function, and choose by value with ops.where",
        )

    __str__ = __format__ = __repr__

    def __iter__(self) -> NoReturn:
        raise FusionError(
            "a loop or a reduction over an array cannot be fused: it is not elementwise",
            _OUTSIDE_HINT,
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
        raise cannot_trace("another library", "function")

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **keywords: Any) -> Any:
        if method != "__call__":
            raise FusionError(f"{ufunc.__name__}.{method} is not elementwise", _OUTSIDE_HINT)
        return handlers["numpy"](ufunc, operands, keywords)

    def __array_function__(self, function: Any, _: Any, arguments: Any, keywords: Any) -> Any:
        return handlers["numpy"](function, arguments, keywords)
