"""The operations of ``@cuwheel.fuse`` functions, and the graph that they are traced into."""

import typing as _typing

from cuwheel._kernel_tools.fusion import operation as _operation
from cuwheel._kernel_tools.fusion import value as _value
from cuwheel._kernel_tools.fusion.codegen import device_code as _device_code
from cuwheel._kernel_tools.fusion.dtypes import dtype_name as _dtype_name
from cuwheel._kernel_tools.fusion.errors import FusionError as FusionError
from cuwheel._kernel_tools.fusion.graph import Graph as Graph
from cuwheel._kernel_tools.fusion.graph import Node as Node
from cuwheel._kernel_tools.fusion.operation import Operation as Operation
from cuwheel._kernel_tools.fusion.value import Value as Value
from cuwheel._kernel_tools.fusion.value import cast as cast


def register(
    name: str,
    cuda: str | None = None,
    *,
    integer: str | None = None,
    boolean: str | None = None,
    result: object = None,
    commutative: bool = False,
    definitions: str | _typing.Sequence[str] = (),
) -> Operation:
    """Add an operation, which is then also ``cuwheel.ops.<name>``.

    ``cuda`` is its expression for floats, ``integer`` and ``boolean`` those for the other kinds.
    In them ``{0}``, ``{1}`` and so on are the operands, and ``{T}`` is their C++ type. Operands of
    a kind with no expression take the next kind up. ``result`` fixes the result's dtype.
    ``definitions`` is CUDA that goes before the kernel, such as a ``__device__`` function.
    """
    if name in globals():
        raise FusionError(f"cuwheel.ops.{name} is built in", "give the operation another name")
    expressions = {"bool": boolean, "int": integer, "float": cuda}
    dtype = None if result is None else _dtype_name(result)
    blocks = (definitions,) if isinstance(definitions, str) else tuple(definitions)
    made = _operation.make_operation(name, expressions, dtype, commutative, blocks)
    _operation.registry[name] = made
    return made


def names() -> list[str]:
    """The names of all operations."""
    return sorted(_operation.registry)


def __getattr__(name: str) -> Operation:
    if name in _operation.registry:
        return _operation.registry[name]
    if name.startswith("_"):
        raise AttributeError(name)
    raise _value.not_elementwise(name)


_INTEGERS, _REALS = map(_device_code, ("integers", "reals"))
_CIRCULAR, _ACTIVATIONS = map(_device_code, ("circular", "activations"))


def _any_kind(name: str, cuda: str, **more: _typing.Any) -> Operation:
    return register(name, cuda, **{"integer": cuda, "boolean": cuda, **more})


def _maths(name: str, operands: str = "{0}", **more: _typing.Any) -> Operation:
    return register(name, f"{name}({operands})", **more)


def _wrapping(name: str, cuda: str, **more: _typing.Any) -> Operation:
    unsigned = _operation.PLACEHOLDER.sub(r"cw::bits(\g<0>)", cuda)
    return register(name, cuda, integer=unsigned, definitions=_INTEGERS, **more)


def _by_kind(name: str, real: str, integer: str) -> Operation:
    cuda, whole = (f"cw::{function}({{0}}, {{1}})" for function in (real, integer))
    return register(name, cuda, integer=whole, definitions=(_REALS, _INTEGERS))


def _rounding(name: str, function: str) -> Operation:
    return register(name, f"{function}({{0}})", integer="{0}", boolean="{0}")


def _bitwise(name: str, cuda: str) -> Operation:
    return register(name, integer=cuda, boolean=cuda, commutative=True)


def _to_integer(dtype: str, cuda_type: str) -> Operation:
    plain, saturating = f"static_cast<{cuda_type}>({{0}})", f"cw::saturate<{cuda_type}>({{0}})"
    return register(f"to_{dtype}", saturating, integer=plain, result=dtype, definitions=_INTEGERS)


add = _wrapping("add", "{0} + {1}", boolean="{0} || {1}", commutative=True)
sub = _wrapping("sub", "{0} - {1}")
mul = _wrapping("mul", "{0} * {1}", boolean="{0} && {1}", commutative=True)
neg = _wrapping("neg", "-{0}")
square = _wrapping("square", "{0} * {0}")
div = register("div", "{0} / {1}")
reciprocal = register("reciprocal", "1 / {0}")
floor_divide = _by_kind("floor_divide", "real_quotient", "quotient")
remainder = _by_kind("remainder", "real_modulus", "modulus")
pow = _by_kind("pow", "power", "integer_power")
abs = register(
    "abs",
    "fabs({0})",
    integer="{0} < 0 ? -cw::bits({0}) : cw::bits({0})",
    boolean="{0}",
    definitions=_INTEGERS,
)
sign = register(
    "sign", "{0} != {0} ? {0} : {T}(({0} > 0) - ({0} < 0))", integer="({0} > 0) - ({0} < 0)"
)

eq = _any_kind("eq", "{0} == {1}", result="bool", commutative=True)
ne = _any_kind("ne", "{0} != {1}", result="bool", commutative=True)
lt = _any_kind("lt", "{0} < {1}", result="bool")
le = _any_kind("le", "{0} <= {1}", result="bool")
gt = _any_kind("gt", "{0} > {1}", result="bool")
ge = _any_kind("ge", "{0} >= {1}", result="bool")
isnan = _maths("isnan", result="bool")
isinf = _maths("isinf", result="bool")
isfinite = _maths("isfinite", result="bool")

logical_and = _any_kind("logical_and", "{0} && {1}", result="bool", commutative=True)
logical_or = _any_kind("logical_or", "{0} || {1}", result="bool", commutative=True)
logical_xor = _any_kind("logical_xor", "!{0} != !{1}", result="bool", commutative=True)
logical_not = _any_kind("logical_not", "!{0}", result="bool")
bitwise_and = _bitwise("bitwise_and", "{0} & {1}")
bitwise_or = _bitwise("bitwise_or", "{0} | {1}")
bitwise_xor = _bitwise("bitwise_xor", "{0} ^ {1}")
bitwise_not = register("bitwise_not", integer="~{0}", boolean="!{0}")
left_shift = register("left_shift", integer="cw::shift_left({0}, {1})", definitions=_INTEGERS)
right_shift = register("right_shift", integer="cw::shift_right({0}, {1})", definitions=_INTEGERS)

# A NaN comes through all of these, which fmin and fmax would drop.
where = _any_kind("where", "{0} ? {1} : {2}")
minimum = _any_kind("minimum", "{0} < {1} || {0} != {0} ? {0} : {1}")
maximum = _any_kind("maximum", "{0} > {1} || {0} != {0} ? {0} : {1}")
clip = _any_kind("clip", "cw::clip({0}, {1}, {2})", definitions=_REALS)

floor = _rounding("floor", "floor")
ceil = _rounding("ceil", "ceil")
trunc = _rounding("trunc", "trunc")
round = _rounding("round", "rint")

sqrt, rsqrt, cbrt = map(_maths, ("sqrt", "rsqrt", "cbrt"))
exp, exp2, expm1 = map(_maths, ("exp", "exp2", "expm1"))
log, log2, log10, log1p = map(_maths, ("log", "log2", "log10", "log1p"))
sin = register("sin", "cw::sine({0})", definitions=_CIRCULAR)
cos = register("cos", "cw::cosine({0})", definitions=_CIRCULAR)
tan = register("tan", "cw::tangent({0})", definitions=_CIRCULAR)
asin, acos, atan = map(_maths, ("asin", "acos", "atan"))
sinh, cosh, tanh = map(_maths, ("sinh", "cosh", "tanh"))
asinh, acosh, atanh = map(_maths, ("asinh", "acosh", "atanh"))
erf, erfc = map(_maths, ("erf", "erfc"))
atan2 = _maths("atan2", "{0}, {1}")
hypot = _maths("hypot", "{0}, {1}")
copysign = _maths("copysign", "{0}, {1}")

relu = register("relu", "{0} < 0 ? 0 : {0}", integer="{0} < 0 ? 0 : {0}")
leaky_relu = register("leaky_relu", "{0} < 0 ? {0} * {1} : {0}")
elu = register("elu", "{0} > 0 ? {0} : expm1({0})")
softplus = register("softplus", "({0} < 0 ? 0 : {0}) + log1p(exp(-fabs({0})))")
sigmoid = register("sigmoid", "cw::sigmoid({0})", definitions=_ACTIVATIONS)
silu = register("silu", "{0} * cw::sigmoid({0})", definitions=_ACTIVATIONS)
gelu = register("gelu", "{0} * cw::normal_cdf({0})", definitions=_ACTIVATIONS)
# (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
gelu_tanh = register(
    "gelu_tanh",
    "{0} * cw::sigmoid(1.5957691216057308 * {0} * (1 + 0.044715 * {0} * {0}))",
    definitions=_ACTIVATIONS,
)

to_bool = _any_kind("to_bool", "{0} != 0", result="bool")
to_int32 = _to_integer("int32", "int")
to_int64 = _to_integer("int64", "long long")
to_float16 = register("to_float16", "__half2float(__{T}2half({0}))", result="float16")
to_bfloat16 = register("to_bfloat16", "__bfloat162float(__{T}2bfloat16({0}))", result="bfloat16")
to_float32 = _any_kind("to_float32", "static_cast<float>({0})", result="float32")
to_float64 = _any_kind("to_float64", "static_cast<double>({0})", result="float64")
# It becomes one of the casts above as soon as the dtypes are known.
cast_like = _operation.registry["cast_like"] = Operation("cast_like", 2, {})
