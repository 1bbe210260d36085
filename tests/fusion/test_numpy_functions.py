"""Functions written for NumPy, against NumPy itself."""

import numpy as np
import pytest

import cuwheel
from cuwheel._kernels.fusion.numpy_functions import UFUNCS
from cuwheel.ops import FusionError
from fusion.spellings import compiled, grid, wrong_values

OTHERS = """
np.where(x > y, x, y); np.where(x > 0, 0.1, 2); np.where(y, 1, x); np.clip(x, -1, 2.5)
np.clip(x, y, None); np.clip(x, a_min=None, a_max=1); np.round(x); np.around(y, decimals=0)
np.nan_to_num(x); np.nan_to_num(y, nan=2, posinf=3); np.zeros_like(x); np.full_like(x, 2.5)
np.ones_like(y, dtype=np.int16); np.multiply(x, 0.1); np.power(2, np.abs(y)); np.maximum(0, x)
np.true_divide(x, 3); np.less(x, 300); np.add(np.fabs(x), np.mod(y, 2))
"""


def every_function():
    expressions = [each.strip() for each in OTHERS.strip().replace("\n", ";").split(";")]
    for name in UFUNCS:
        expressions.append(f"np.{name}({', '.join('xy'[: getattr(getattr(np, name), 'nin', 1)])})")
    return {each: compiled(each, np=np) for each in expressions}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtypes", [("float32", "float16"), ("int32", "float32"), ("int8", "bool")])
def test_values_and_dtypes(machine, dtypes):
    x, y = grid(*dtypes)
    functions = every_function()
    for name, function in list(functions.items()):
        try:
            function(x, y)
        except TypeError:
            with pytest.raises(FusionError):
                cuwheel.fuse(functions.pop(name)).source(*dtypes)
    if "int" in dtypes[0]:  # Its result for 0 is the host's own.
        del functions["np.reciprocal(x)"]
    assert len(functions) > 80
    assert wrong_values(machine, functions, [x, y], lambda function: function(x, y)) == []


def test_a_numpy_number_on_the_left_stays_a_number():
    def source(two):
        return cuwheel.fuse(lambda x: (two * x, two < x, two == x, two**x)).source("float16")

    assert "double" not in source(np.float64(2))
    assert source(np.float64(2)).count("2.0f") == source(2.0).count("2.0f") > 0


def test_a_ufunc_fuses_by_itself():
    assert "atan2(x0, x1)" in cuwheel.fuse(np.arctan2).source("float32")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.exp(x, out=x), "such as out="),
        (lambda x: np.exp(x, dtype=np.float64), "such as dtype="),
        (lambda x: np.clip(x, 0, 1, out=x), "cannot have out="),
        (lambda x: np.add.reduce(x), "add.reduce is not elementwise"),
        (lambda x: np.where(x), "missing a required argument"),
        (lambda x: np.nextafter(x, 1), "nextafter cannot be traced"),
        (lambda x: np.ones(3) * x, "not ndarray"),
        (lambda x: np.round(x.int(), 1), "decimals only for floats"),
        (lambda x: np.negative(x > 0), "negative does not take bool"),
        (lambda x: np.frompyfunc(abs, 1, 1)(x), "another library's"),
    ],
)
def test_what_cannot_be_traced_gets_a_clear_error(function, message):
    with pytest.raises(FusionError, match=message):
        cuwheel.fuse(function).source("float32")
