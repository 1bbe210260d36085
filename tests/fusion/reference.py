"""Compute a graph with NumPy, by the documented rules, and judge a kernel's results by it.

A kernel may round otherwise than NumPy in the last place, and a later floor or comparison can make
much of that. So the graph is also computed several times with each rounding nudged. A result must
lie within what the nudges do to it; where they change its kind, it is not judged.
"""

import math
import operator

import ml_dtypes
import numpy as np

ORDER = ["bool", "int", "uint8", "int8", "int16", "int32", "int64"]
ORDER += ["float", "float16", "bfloat16", "float32", "float64"]
erf, erfc = (np.vectorize(each, otypes=[float]) for each in (math.erf, math.erfc))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def integer_power(x, y):
    return np.where(y < 0, (abs(x) == 1) * x ** (y & 1), x ** np.maximum(y, 0)).astype(x.dtype)


def saturated(x, dtype):
    if x.dtype.kind != "f":
        return x.astype(dtype)
    least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    convert = np.vectorize(lambda v: 0 if v != v else int(min(max(v, least), most)), [dtype])
    return convert(x.astype(object))


def by_name(names, **others):
    return {name: getattr(np, name) for name in names.split()} | others


# Computed in float64 and then rounded.
INEXACT = by_name(
    "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot reciprocal",
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
    div=np.divide,
    rsqrt=lambda x: 1 / np.sqrt(x),
    erf=erf,
    erfc=erfc,
    leaky_relu=lambda x, slope: np.where(x < 0, x * slope, x),
    elu=lambda x: np.where(x > 0, x, np.expm1(x)),
    softplus=lambda x: np.logaddexp(x, 0),
    sigmoid=sigmoid,
    silu=lambda x: x * sigmoid(x),
    gelu=lambda x: x * (erfc(-x / math.sqrt(2)) / 2),
    gelu_tanh=lambda x: x * ((1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2),
)
ARITHMETIC = by_name("add square", sub=np.subtract, mul=np.multiply, pow=np.float_power)
COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
TESTS = COMPARISONS | by_name("isnan isinf isfinite logical_and logical_or logical_xor logical_not")
BITWISE = by_name("bitwise_and bitwise_or bitwise_xor bitwise_not left_shift right_shift")
EXACT = by_name(
    "abs sign floor ceil trunc floor_divide remainder copysign where minimum maximum",
    neg=np.negative,
    round=lambda x: np.rint(x) if x.dtype.kind == "f" else x,
    clip=lambda x, low, high: np.minimum(np.maximum(x, low), high),
    relu=lambda x: np.maximum(x, 0),
)
FUNCTIONS = INEXACT | ARITHMETIC | TESTS | BITWISE | EXACT
NO_INTEGERS = {*INEXACT, "copysign"}
NO_BOOLS = {"sub", "neg", "square", "pow", "floor_divide", "remainder", "sign", "relu"}
NO_BOOLS |= {"left_shift", "right_shift"}


def promoted(dtypes):
    halves = {"float16", "bfloat16"} <= set(dtypes)
    bytes_of_both_signs = {"uint8", "int8"} <= set(dtypes)
    return max([*dtypes, *["float32"] * halves, *["int16"] * bytes_of_both_signs], key=ORDER.index)


def common_dtype(name, dtypes):
    dtype = promoted(dtypes[name == "where" :])
    if name in NO_INTEGERS and "float" not in dtype:
        return "float"
    return "int" if name in NO_BOOLS and dtype == "bool" else dtype


def result_dtype(name, dtypes):
    if name.startswith("to_"):
        return name[3:]
    return "bool" if name in TESTS else common_dtype(name, dtypes)


def dtype_of(value):
    return value.dtype.name if isinstance(value, np.ndarray) else type(value).__name__


def evaluate(graph, arguments, nudges=None):
    """The graph must be one fusion group."""
    values = dict(zip(graph.inputs, arguments, strict=True))
    dtypes = {name: dtype_of(value) for name, value in values.items()}
    is_wide = "float64" in dtypes.values() or any(n.op.name == "to_float64" for n in graph.nodes)
    strong = {"int": "int64", "float": "float64" if is_wide else "float32"}
    held = strong | {"float16": "float32", "bfloat16": "float32"}
    numbers = {name for name, value in values.items() if not isinstance(value, np.ndarray)}
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            name = node.op.name
            given = [dtypes[o] if isinstance(o, str) else dtype_of(o) for o in node.operands]
            common, dtypes[node.name] = common_dtype(name, given), result_dtype(name, given)
            operands = [np.asarray(values[o] if isinstance(o, str) else o) for o in node.operands]
            start = name == "where"
            computed = held.get(common, common)
            if set(node.reads) <= numbers:
                numbers.add(node.name)
                computed = "float64" if common == "float" and name[:3] != "to_" else computed
            if name in COMPARISONS and common in ("uint8", "int8", "int16"):
                computed = "int32"
            operands[start:] = [each.astype(computed) for each in operands[start:]]
            if name in COMPARISONS and common.endswith("float16") and {*given} & {"int", "float"}:
                operands = [each.astype(common).astype(np.float32) for each in operands]
            result = np.asarray(apply(name, operands))
            dtype = dtypes[node.name]
            result = result.astype(computed if dtype == "float" else held.get(dtype, dtype))
            if nudges and result.dtype.kind == "f":
                result = nudged(name, operands, result, nudges)
            values[node.name] = result
        return [
            np.asarray(values[n]).astype(strong.get(dtypes[n], dtypes[n])) for n in graph.outputs
        ]


def apply(name, operands):
    first, is_float = operands[0], operands[-1].dtype.kind == "f"
    if name.startswith(("to_int", "to_uint")):
        return saturated(first, name[3:])
    if name.endswith("float16") and not is_float:
        first = first.astype(np.float32)
    if name.startswith("to_"):
        return first.astype(name[3:])
    if name == "pow" and not is_float:
        return integer_power(*operands)
    if name in ("floor", "ceil", "trunc") and not is_float:
        return first
    return FUNCTIONS[name](*(each.astype(float) if name in INEXACT else each for each in operands))


def nudged(name, operands, result, rng):
    limits = np.finfo(result.dtype)
    coin = rng.random(result.shape) < 0.5
    # The sign of a NaN is open, and so is which of two zeros is the greater.
    is_open = np.isnan(result) | (result == 0) & (name in ("minimum", "maximum", "clip", "relu"))
    changed = np.where(is_open & coin, -result, result)
    if name in INEXACT or name in ARITHMETIC:
        step = rng.choice([-8.0, -3.0, 3.0, 8.0], result.shape)
        error = np.where(result == 0, 0, abs(result) * limits.eps + limits.smallest_subnormal)
        if "gelu" in name:  # Its error is bounded against x, not against the result.
            error = abs(operands[0]) * limits.eps / 2
        changed = np.where(np.isfinite(result) & (error > 0), changed + step * error, changed)
    if name in ("sigmoid", "silu", "gelu", "gelu_tanh"):  # Subnormal factors become 0.
        changed = np.where(coin & (abs(result) < 200 * limits.tiny), result * 0, changed)
    if name in ("mul", "square", "pow"):  # A fused multiply-add does not overflow in between.
        overflows = np.isinf(result) & np.isfinite(operands[0]) & np.isfinite(operands[-1])
        changed = np.where(
            coin & overflows & (operands[0] != 0), np.sign(result) * limits.max, changed
        )
    return changed.astype(result.dtype)


def judge(graph, arguments, results):
    """Assert that the results are right, and return the share of elements that could be judged."""
    rng = np.random.default_rng(0)
    others = zip(*(evaluate(graph, arguments, rng) for _ in range(16)), strict=True)
    shares = []
    expectations = zip(graph.outputs, results, evaluate(graph, arguments), others, strict=True)
    for name, found, expected, nearby in expectations:
        assert found.dtype == expected.dtype, f"{name} of {graph}"
        assert found.shape == expected.shape, f"{name} of {graph}"
        is_judged, is_right = compare(found, expected, np.array(nearby))
        for index in map(tuple, np.argwhere(is_judged & ~is_right)):
            given = [np.broadcast_to(each, found.shape)[index] for each in arguments]
            raise AssertionError(
                f"{name} is {found[index]}, not {expected[index]}: {given} {graph}"
            )
        shares.append(is_judged.mean())
    return min(shares)


def compare(found, expected, nearby):
    if "float" not in expected.dtype.name:
        return (nearby == expected).all(0), found == expected
    limits = ml_dtypes.finfo(expected.dtype)
    found, expected, nearby = (each.astype(float) for each in (found, expected, nearby))

    def same(values):
        equal = (values == expected) & (np.signbit(values) == np.signbit(expected))
        return equal | np.isnan(values) & np.isnan(expected)

    with np.errstate(all="ignore"):
        spread = abs(nearby - expected).max(0)
        last_place = abs(expected) * float(limits.eps) + float(limits.smallest_subnormal)
        is_certain = same(nearby).all(0) & ((expected == 0) | ~np.isfinite(expected))
        is_near = ~is_certain & (abs(found - expected) <= 2 * spread + last_place)
    return is_certain | np.isfinite(spread), same(found) | is_near
