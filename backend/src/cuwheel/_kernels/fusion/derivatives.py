"""The derivative of each operation. At kinks and ties it is the one that PyTorch takes.

In the rules, ``g`` is the result's gradient, ``r`` the result, and ``x`` and ``y`` the operands.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from cuwheel._kernels.fusion import builtin_operations as ops
from cuwheel._kernels.fusion import unlisted_operations as unlisted
from cuwheel._kernels.fusion.attributes import AttributeReads
from cuwheel._kernels.fusion.fusion_error import FusionError
from cuwheel._kernels.fusion.symbolic import Operation, Value
from cuwheel._kernels.fusion.watching import watched
from cuwheel._kernels.fusion.writes import copy

where = ops.where


def operand_gradients(
    op: Operation, gradient: Value, result: Value, operands: Sequence[Any]
) -> Sequence[Value | int | None]:
    """Return each operand's gradient: a value, 0 where ``op`` is flat, or None if it is unknown.

    The operands are floats, traced or constant, except for the condition of ``where``.
    """
    if op in _RULES:
        return _as_sequence(_RULES[op](gradient, result, *operands))
    if op.derivative is None:
        return [None] * op.arity
    # The user's function may call methods, which a constant does not have.
    traced = [copy(each) if isinstance(each, Value) else ops.mul(each, 1.0) for each in operands]
    gradients = []
    for partial in registered_partials(op, traced):
        gradients.append(None if partial is None else gradient * partial)
    return gradients


def registered_partials(op: Operation, operands: Sequence[Value]) -> Sequence[Any]:
    """Trace the ``derivative=`` of an operation, and return what it gives for each operand."""
    assert op.derivative is not None
    with watched(AttributeReads()):
        partials = _as_sequence(op.derivative(*operands))
    if len(partials) != op.arity:
        raise FusionError(
            f"the derivative of {op.name}() must give one value for each operand: "
            f"{op.arity}, not {len(partials)}",
            "return a tuple, with None for an operand that has no derivative",
        )
    return partials


def _as_sequence(returned: Any) -> Sequence[Any]:
    return returned if isinstance(returned, tuple | list) else [returned]


def _power(g: Value, r: Value, x: Any, y: Any) -> tuple[Any, Any]:
    if isinstance(y, Value):
        flat = ops.logical_and(ops.logical_not(x), y >= 0)
        return where(y, g * (y * x ** (y - 1)), 0), g * (r * ops.log(where(flat, 1, x)))
    roots = {0.5: ops.sqrt, -0.5: ops.rsqrt, -1: ops.reciprocal}
    if y in roots:
        return _RULES[roots[y]](g, r, x), 0
    if y == 0:
        return 0, 0
    if y == 1:
        return g, 0
    if y == 2:
        return g * (2 * x), 0
    return g * (y * x ** (y - 1)), 0


def _greater(g: Value, x: Any, y: Any) -> tuple[Value, Value]:
    """Give the gradient to the greater operand, and half of it to each at a tie."""
    share = where(x == y, g * 0.5, g)
    return where(x < y, 0, share), where(x > y, 0, share)


def _clip(g: Value, _: Value, x: Any, low: Any, high: Any) -> tuple[Value, ...]:
    gives_x = (x >= low) & (x <= high)
    gives_low = (x < low) & (low < high)
    gives_high = (x > high) | (high < low)
    return where(gives_x, g, 0), where(gives_low, g, 0), where(gives_high, g, 0)


def _atan2(g: Value, _: Value, y: Any, x: Any) -> tuple[Value, Value]:
    squares = x * x + y * y
    scaled = g / where(squares, squares, math.inf)
    return scaled * x, -scaled * y


def _signed(g: Value, x: Any) -> Value:
    return where(x > 0, g, where(x < 0, -g, 0))


def _normal_density(x: Value) -> Value:
    return ops.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


def _gated(inner: Value, slope: Value) -> Value:
    """Return the derivative of ``x * sigmoid(inner)``. ``slope`` is x times that of ``inner``."""
    gate = ops.sigmoid(inner)
    return gate * (1 + slope * (1 - gate))


def _gelu_tanh(g: Value, _: Value, x: Value) -> Value:
    scaled, cubic = math.sqrt(8 / math.pi) * x, 0.044715 * x * x
    return g * _gated(scaled * (1 + cubic), scaled * (1 + 3 * cubic))


# Each takes the result's gradient, the result and the operands.
_RULES: dict[Operation, Callable[..., Any]] = {
    ops.add: lambda g, r, x, y: (g, g),
    ops.sub: lambda g, r, x, y: (g, -g),
    ops.mul: lambda g, r, x, y: (g * y, g * x),
    ops.div: lambda g, r, x, y: (g / y, -g * (r / y)),
    ops.neg: lambda g, r, x: -g,
    ops.square: lambda g, r, x: g * (2 * x),
    ops.reciprocal: lambda g, r, x: -g * (r * r),
    ops.floor_divide: lambda g, r, x, y: (0, 0),
    ops.remainder: lambda g, r, x, y: (g, -g * ops.floor_divide(x, y)),
    ops.pow: _power,
    ops.abs: lambda g, r, x: _signed(g, x),
    ops.copysign: lambda g, r, x, y: (_signed(_signed(g, r), x), 0),
    ops.where: lambda g, r, condition, x, y: (0, where(condition, g, 0), where(condition, 0, g)),
    ops.minimum: lambda g, r, x, y: _greater(g, x, y)[::-1],
    ops.maximum: lambda g, r, x, y: _greater(g, x, y),
    ops.clip: _clip,
    ops.sqrt: lambda g, r, x: g / (2 * r),
    ops.rsqrt: lambda g, r, x: g * (-0.5 * r * r * r),
    ops.cbrt: lambda g, r, x: g / (3 * r * r),
    ops.exp: lambda g, r, x: g * r,
    ops.exp2: lambda g, r, x: g * (r * math.log(2)),
    ops.expm1: lambda g, r, x: g * ops.exp(x),
    ops.log: lambda g, r, x: g / x,
    ops.log2: lambda g, r, x: g / (x * math.log(2)),
    ops.log10: lambda g, r, x: g / (x * math.log(10)),
    ops.log1p: lambda g, r, x: g / (x + 1),
    ops.sin: lambda g, r, x: g * ops.cos(x),
    ops.cos: lambda g, r, x: -g * ops.sin(x),
    ops.tan: lambda g, r, x: g * (1 + r * r),
    ops.asin: lambda g, r, x: g * ops.rsqrt(1 - x * x),
    ops.acos: lambda g, r, x: -g * ops.rsqrt(1 - x * x),
    ops.atan: lambda g, r, x: g / (1 + x * x),
    ops.atan2: _atan2,
    ops.sinh: lambda g, r, x: g * ops.cosh(x),
    ops.cosh: lambda g, r, x: g * ops.sinh(x),
    ops.tanh: lambda g, r, x: g * (1 - r * r),
    ops.asinh: lambda g, r, x: g * ops.rsqrt(x * x + 1),
    ops.acosh: lambda g, r, x: g * ops.rsqrt(x * x - 1),
    ops.atanh: lambda g, r, x: g / (1 - x * x),
    ops.erf: lambda g, r, x: g * (ops.exp(-x * x) * (2 / math.sqrt(math.pi))),
    ops.erfc: lambda g, r, x: g * (ops.exp(-x * x) * (-2 / math.sqrt(math.pi))),
    ops.hypot: lambda g, r, x, y: (g * (x / r), g * (y / r)),
    ops.relu: lambda g, r, x: where(x <= 0, 0, g),
    ops.leaky_relu: lambda g, r, x, slope: (where(x > 0, g, g * slope), where(x > 0, 0, g * x)),
    # The choice comes first, so that the second derivative never meets an overflow.
    ops.elu: lambda g, r, x: g * ops.exp(where(x >= 0, 0, x)),
    ops.softplus: lambda g, r, x: g * ops.sigmoid(x),
    ops.sigmoid: lambda g, r, x: g * (r * (1 - r)),
    ops.silu: lambda g, r, x: g * _gated(x, x),
    ops.gelu: lambda g, r, x: g * (unlisted.normal_cdf(x) + x * _normal_density(x)),
    ops.gelu_tanh: _gelu_tanh,
    unlisted.at_least: lambda g, r, x, low: (where(x >= low, g, 0), where(x < low, g, 0)),
    unlisted.at_most: lambda g, r, x, high: (where(x <= high, g, 0), where(x > high, g, 0)),
    unlisted.fmod: lambda g, r, x, y: (g, -g * ops.trunc(x / y)),
    unlisted.trunc_divide: lambda g, r, x, y: (0, 0),
    unlisted.normal_cdf: lambda g, r, x: g * _normal_density(x),
    **dict.fromkeys((ops.sign, ops.floor, ops.ceil, ops.trunc, ops.round), lambda g, r, x: 0),
    **dict.fromkeys(
        (ops.to_float16, ops.to_bfloat16, ops.to_float32, ops.to_float64), lambda g, r, x: g
    ),
}
