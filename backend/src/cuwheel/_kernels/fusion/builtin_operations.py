"""The built-in operations. Importing this module puts them in the registry.

``cuwheel.ops`` re-exports every name here that has no leading underscore, hence the import aliases.
"""

from typing import Any as _Any

from cuwheel._kernels.fusion import registration as _registration
from cuwheel._kernels.fusion import symbolic as _symbolic
from cuwheel._kernels.fusion.codegen import device_code as _device_code
from cuwheel._kernels.fusion.dtypes import integer_range as _integer_range
from cuwheel._kernels.fusion.symbolic import Operation

_register = _registration.add_operation

_INTEGERS = _device_code("integers")
_REALS = _device_code("reals")
_CIRCULAR = _device_code("circular")
_ACTIVATIONS = _device_code("activations")


def _any_kind(name: str, cuda: str, **more: _Any) -> Operation:
    """Register an operation whose one expression serves bools, integers and floats."""
    return _register(name, cuda, **{"integer": cuda, "boolean": cuda, **more})


def _math_function(name: str, operands: str = "{0}", **more: _Any) -> Operation:
    """Register the CUDA math function of that name."""
    return _register(name, f"{name}({operands})", **more)


def _wrapping(name: str, cuda: str, **more: _Any) -> Operation:
    """Register arithmetic whose integers wrap around, as signed ones need not in C++."""
    unsigned = _registration.PLACEHOLDER.sub(r"cw::bits(\g<0>)", cuda)
    return _register(name, cuda, integer=unsigned, definitions=_INTEGERS, **more)


def _float_or_integer(name: str, real: str, integer: str) -> Operation:
    """Register a binary operation with one device function for floats and one for integers."""
    for_floats = f"cw::{real}({{0}}, {{1}})"
    for_integers = f"cw::{integer}({{0}}, {{1}})"
    return _register(name, for_floats, integer=for_integers, definitions=(_REALS, _INTEGERS))


def _rounding(name: str, function: str) -> Operation:
    """Register a rounding, which leaves integers and bools as they are."""
    return _register(name, f"{function}({{0}})", integer="{0}", boolean="{0}")


def _bitwise(name: str, cuda: str) -> Operation:
    return _register(name, integer=cuda, boolean=cuda, commutative=True)


def _to_integer(dtype: str, cuda_type: str) -> Operation:
    """Register the cast to an integer dtype, which saturates for floats."""
    plain = f"static_cast<{cuda_type}>({{0}})"
    saturating = f"cw::saturate<{cuda_type}>({{0}})"
    return _register(f"to_{dtype}", saturating, integer=plain, result=dtype, definitions=_INTEGERS)


def _to_small_integer(dtype: str) -> Operation:
    """Register the cast to an integer dtype of less than 32 bits."""
    held = _integer_range(dtype)
    saturating = f"cw::clip(cw::saturate<int>({{0}}), {held[0]}, {held[-1]})"
    needed = (_INTEGERS, _REALS)
    return _register(f"to_{dtype}", saturating, integer="{0}", result=dtype, definitions=needed)


add = _wrapping("add", "{0} + {1}", boolean="{0} || {1}", commutative=True)
sub = _wrapping("sub", "{0} - {1}")
mul = _wrapping("mul", "{0} * {1}", boolean="{0} && {1}", commutative=True)
neg = _wrapping("neg", "-{0}")
square = _wrapping("square", "{0} * {0}")
div = _register("div", "{0} / {1}")
reciprocal = _register("reciprocal", "1 / {0}")
floor_divide = _float_or_integer("floor_divide", "real_quotient", "quotient")
remainder = _float_or_integer("remainder", "real_modulus", "modulus")
pow = _float_or_integer("pow", "power", "integer_power")
abs = _register(
    "abs",
    "fabs({0})",
    integer="{0} < 0 ? -cw::bits({0}) : cw::bits({0})",
    boolean="{0}",
    definitions=_INTEGERS,
)
sign = _register(
    "sign", "{0} != {0} ? {0} : {T}(({0} > 0) - ({0} < 0))", integer="({0} > 0) - ({0} < 0)"
)

eq = _any_kind("eq", "{0} == {1}", result="bool", commutative=True)
ne = _any_kind("ne", "{0} != {1}", result="bool", commutative=True)
lt = _any_kind("lt", "{0} < {1}", result="bool")
le = _any_kind("le", "{0} <= {1}", result="bool")
gt = _any_kind("gt", "{0} > {1}", result="bool")
ge = _any_kind("ge", "{0} >= {1}", result="bool")
isnan = _math_function("isnan", result="bool")
isinf = _math_function("isinf", result="bool")
isfinite = _math_function("isfinite", result="bool")

logical_and = _any_kind("logical_and", "{0} && {1}", result="bool", commutative=True)
logical_or = _any_kind("logical_or", "{0} || {1}", result="bool", commutative=True)
logical_xor = _any_kind("logical_xor", "!{0} != !{1}", result="bool", commutative=True)
logical_not = _any_kind("logical_not", "!{0}", result="bool")
bitwise_and = _bitwise("bitwise_and", "{0} & {1}")
bitwise_or = _bitwise("bitwise_or", "{0} | {1}")
bitwise_xor = _bitwise("bitwise_xor", "{0} ^ {1}")
bitwise_not = _register("bitwise_not", integer="~{0}", boolean="!{0}")
left_shift = _register("left_shift", integer="cw::shift_left({0}, {1})", definitions=_INTEGERS)
right_shift = _register("right_shift", integer="cw::shift_right({0}, {1})", definitions=_INTEGERS)

# A NaN comes through all of these, which fmin and fmax would drop.
where = _any_kind("where", "{0} ? {1} : {2}", definitions=_REALS)
minimum = _any_kind("minimum", "{0} < {1} || {0} != {0} ? {0} : {1}")
maximum = _any_kind("maximum", "{0} > {1} || {0} != {0} ? {0} : {1}")
clip = _any_kind("clip", "cw::clip({0}, {1}, {2})", definitions=_REALS)

floor = _rounding("floor", "floor")
ceil = _rounding("ceil", "ceil")
trunc = _rounding("trunc", "trunc")
round = _rounding("round", "rint")

sqrt = _math_function("sqrt")
rsqrt = _math_function("rsqrt")
cbrt = _math_function("cbrt")
exp = _math_function("exp")
exp2 = _math_function("exp2")
expm1 = _math_function("expm1")
log = _math_function("log")
log2 = _math_function("log2")
log10 = _math_function("log10")
log1p = _math_function("log1p")
sin = _register("sin", "cw::sine({0})", definitions=_CIRCULAR)
cos = _register("cos", "cw::cosine({0})", definitions=_CIRCULAR)
tan = _register("tan", "cw::tangent({0})", definitions=_CIRCULAR)
asin = _math_function("asin")
acos = _math_function("acos")
atan = _math_function("atan")
sinh = _math_function("sinh")
cosh = _math_function("cosh")
tanh = _math_function("tanh")
asinh = _math_function("asinh")
acosh = _math_function("acosh")
atanh = _math_function("atanh")
erf = _math_function("erf")
erfc = _math_function("erfc")
atan2 = _math_function("atan2", "{0}, {1}")
hypot = _math_function("hypot", "{0}, {1}")
copysign = _math_function("copysign", "{0}, {1}")

relu = _register("relu", "{0} < 0 ? 0 : {0}", integer="{0} < 0 ? 0 : {0}")
leaky_relu = _register("leaky_relu", "{0} < 0 ? {0} * {1} : {0}")
elu = _register("elu", "{0} > 0 ? {0} : expm1({0})")
softplus = _register("softplus", "({0} < 0 ? 0 : {0}) + log1p(exp(-fabs({0})))")
sigmoid = _register("sigmoid", "cw::sigmoid({0})", definitions=_ACTIVATIONS)
silu = _register("silu", "{0} * cw::sigmoid({0})", definitions=_ACTIVATIONS)
gelu = _register("gelu", "{0} * cw::normal_cdf({0})", definitions=_ACTIVATIONS)
# (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
gelu_tanh = _register(
    "gelu_tanh",
    "{0} * cw::sigmoid(1.5957691216057308 * {0} * (1 + 0.044715 * {0} * {0}))",
    definitions=_ACTIVATIONS,
)

to_bool = _any_kind("to_bool", "{0} != 0", result="bool")
to_int32 = _to_integer("int32", "int")
to_int64 = _to_integer("int64", "long long")
to_float16 = _register("to_float16", "__half2float(__{T}2half({0}))", result="float16")
to_bfloat16 = _register("to_bfloat16", "__bfloat162float(__{T}2bfloat16({0}))", result="bfloat16")
to_float32 = _any_kind("to_float32", "static_cast<float>({0})", result="float32")
to_float64 = _any_kind("to_float64", "static_cast<double>({0})", result="float64")
# Operations that are added later stay private here, so a program may still register those names.
_to_uint8 = _to_small_integer("uint8")
_to_int8 = _to_small_integer("int8")
_to_int16 = _to_small_integer("int16")
_symbolic.casts.update(
    bool=to_bool,
    uint8=_to_uint8,
    int8=_to_int8,
    int16=_to_int16,
    int32=to_int32,
    int64=to_int64,
    float16=to_float16,
    bfloat16=to_bfloat16,
    float32=to_float32,
    float64=to_float64,
)
# It becomes one of the casts above as soon as the dtypes are known.
cast_like = _symbolic.registry["cast_like"] = Operation("cast_like", 2, {})
