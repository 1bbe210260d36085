"""What a stand-in cannot answer as the real argument would is refused, and nothing else is."""

import dataclasses
import functools
import numbers
import operator
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cuwheel
from cuwheel import ops
from cuwheel.ops import FusionError
from support.needs import need_module

UNSET = object()
TESTS = {"kind": isinstance}
SETTINGS = types.SimpleNamespace(fast=True, scale=2.0, name="tanh")


@dataclasses.dataclass
class Pair:
    first: object
    second: object


@functools.singledispatch
def is_number(value):
    return False


is_number.register(float, lambda value: True)
is_true = functools.partial(operator.is_, True)


def is_float(value, test=isinstance):
    return test(value, float)


STACK = []


def pop_stack():
    return STACK.pop()


class Stack:
    @property
    def top(self):
        return STACK.pop()


def function_of(body, **names):
    """Return the function of (x, s) with this body. As at a prompt, it has no file."""
    namespace = {**globals(), "numbers": numbers, "np": np, "ops": ops, **names}
    lines = "".join(f"\n    {line}" for line in body.splitlines())
    exec(f"def function(x, s):{lines}", namespace)
    return namespace["function"]


@pytest.mark.parametrize(
    "condition",
    [
        "isinstance(s, float)",
        "isinstance(s, (tuple, int | float))",
        "isinstance(s * 2, numbers.Real)",
        "isinstance(x, np.ndarray)",
        "isinstance([x, s][1], float)",
        "isinstance(Pair(x, s).second, float)",
        "isinstance(\n  s,\n  float,\n)",
        "any(isinstance(each, float) for each in (x, s))",
        "[each for each in (x, s) if type(each) is float]",
        "float in map(type, (x, s))",
        "eval('isinstance(s, float)')",
        "is_true(s)",
        "is_float(s)",
        "is_number(s)",
        "np.isscalar(s)",
        "np.iterable(x)",
        "type(s) == float",
        "type(s).__name__ == 'float'",
        "s.__class__ in (int, float)",
        "hasattr(x, 'shape')",
        "hasattr(s, 'dtype')",
        "getattr(x, 'ndim', 0) > 0",
        "s is True",
        "x is s",
        "(x, s is True)[1]",
        "(x, s.dtype is np.float32)[1]",
        "id(x) == id(s)",
        "x.dtype is np.dtype('float32')",
        "x.dtype is not s.dtype",
        "x.dtype in {np.dtype('float32')}",
        "x.dtype in ('float16', 'float32')",
        "{'float32': True}.get(x.dtype)",
        "'float' in str(x.dtype)",
        "f'{x.dtype}' == 'float32'",
        "x.dtype.kind == 'f'",
        "s in {0.5, 1}",
        "{0.5: True}.get(s)",
        "str(s) == '0.5'",
        "f'{s}'.startswith('0')",
        "f'{s:.1f}' == '0.5'",
        "'0.5' in repr([s])",
        "'%s' % s == '0.5'",
        "isinstance(locals()['s'], float)",
        "TESTS['kind'](s, float)",
    ],
)
def test_a_question_about_an_argument_is_refused(condition):
    function = function_of(f"return x * s if {condition} else x + s")
    with pytest.raises(FusionError, match=r"a fused function (cannot|caught)"):
        cuwheel.fuse(function).source("float32", float)


@pytest.mark.parametrize(
    "condition",
    [
        "torch.is_tensor(s)",
        "torch.overrides.is_tensor_like(s)",
        "torch.jit.isinstance(s, float)",
        "isinstance(x, torch.Tensor)",
        "x.dtype is torch.float32",
        "torch.float32 == x.dtype",
        "x.dtype.is_floating_point",
        "torch.is_grad_enabled()",
    ],
)
def test_a_question_in_torchs_words_is_refused(condition):
    need_module("torch")
    import torch

    function = function_of(f"return x * s if {condition} else x + s", torch=torch)
    with pytest.raises(FusionError, match="a fused function cannot"):
        cuwheel.fuse(function).source("float32", float)


@pytest.mark.parametrize(
    "body",
    [
        "kind = x.dtype\nif kind is np.float16:\n  x = x.float()\nreturn (x * s).to(kind)",
        "pair = Pair(x.dtype, 1)\nreturn x * s if pair.first is np.float16 else x",
        "get = lambda: s\nreturn x * s if isinstance(get(), float) else x",
        "rest = iter((s, x))\nreturn x * s if isinstance(next(rest), float) else x",
        "args = [s]\nreturn x * s if isinstance(args.pop(), float) else x",
        "args = {'a': {'b': [[s]]}}\nreturn x * s if type(args['a']['b'][0][0]) is float else x",
        "args = {'a': [s]}\nreturn x * s if type(args['a'].pop()) is float else x",
        "pop = [s].pop\nreturn x * s if pop() is True else x",
        "args = [s]\nreturn x * s if is_number(args.pop()) else x",
        "args = [s]\nreturn x * s if args.pop().__class__ == float else x",
        "args = [s]\nmatch args.pop():\n  case float():\n    return x * s\nreturn x + s",
        "get = functools.partial(lambda v: v, s)\nreturn x if hasattr(get(), 'shape') else x * s",
        "STACK.append(s)\nreturn x * s if isinstance(pop_stack(), float) else x",
        "STACK.append(s)\nreturn x * s if isinstance(Stack().top, float) else x",
        "import queue\nq = queue.Queue()\nq.put(s)\nreturn x if isinstance(q.get(), int) else -x",
        "match s:\n  case float():\n    return x * s\nreturn x + s",
        "match s:\n  case None:\n    return x\n  case True:\n    return -x\nreturn x + s",
        "match x, s:\n  case _, numbers.Real():\n    return x * s\nreturn x + s",
        "match s:\n  case 0.5:\n    return x * s\nreturn x + s",
        "try:\n  s = float(s) * 2\nexcept TypeError:\n  pass\nreturn x * s",
        "try:\n  s = s * x.shape[0]\nexcept AttributeError:\n  pass\nreturn x * s",
        "try:\n  s = s + np.finfo(x.dtype).eps\nexcept Exception:\n  pass\nreturn x * s",
        "try:\n  if s > 0:\n    x = -x\nexcept Exception:\n  pass\nreturn x * s",
        "try:\n  assert isinstance(s, float)\nexcept BaseException:\n  x = -x\nreturn x * s",
        "try:\n  s = 1 / s\nexcept ZeroDivisionError:\n  s = 0\nreturn x * s",
        "import contextlib\nwith contextlib.suppress(TypeError):\n  x = x - x.sum()\nreturn x * s",
        "if not isinstance(s, float):\n  raise ValueError\nreturn x * s",
        "pass\n" + "".join(f"v{n} = {n}.5\n" for n in range(300)) + "z = s\nreturn type(z) and x",
    ],
    ids=lambda body: body[:50],
)
def test_a_statement_that_asks_or_hides_a_refusal_is_refused(body):
    with pytest.raises(FusionError, match=r"a fused function (cannot|caught)"):
        cuwheel.fuse(function_of(body)).source("float32", float)


@pytest.mark.parametrize(
    "body",
    [
        "return x if s is None else x * s",
        "return x if None is s else x * s",
        "is_given = s is not None\nreturn x * s if is_given else x",
        "return x * s if s is not UNSET else x",
        "return x * s if SETTINGS.fast is True else x",
        "return x * s if isinstance(SETTINGS.scale, float) and type(UNSET) is object else x",
        "return x if isinstance(x, tuple | list) else x * s",
        "modes = [2.0]\nreturn x * s if isinstance(modes.pop(), float) else x",
        "STACK.append(2.0)\nreturn x * s if isinstance(pop_stack(), float) else x",
        "args = [s]\nreturn x if args.pop() is None else x * s",
        "pair = Pair(x, s)\nreturn pair.first * s if isinstance(pair, Pair) else x",
        "return x * s if isinstance(x, ops.Value) else x",
        "return getattr(ops, 'mul', None)(x, s)",
        "return getattr(x, '__mul__')(s)",
        "return ops.mul(*(x, s, type(UNSET))[:2])",
        "return type(ops.mul).__call__(ops.mul, x, s)",
        "mode = SETTINGS.fast\nmatch mode:\n  case bool():\n    return x * s",
        "try:\n  import absent_module\nexcept ImportError:\n  return x * s",
        "try:\n  return {}['key'](x)\nexcept KeyError:\n  return x * s",
        "try:\n  return ops.absent(x)\nexcept AttributeError:\n  return x * s",
        "def no(y):\n  raise TypeError\ntry:\n  return no(x)\nexcept TypeError:\n  return x * s",
        "for each in (y for y in [x]):\n  return each * s",
    ],
)
def test_other_questions_get_pythons_answer(body):
    assert cuwheel.fuse(function_of(body)).graph == cuwheel.fuse(lambda x, s: x * s).graph


def test_the_refusal_names_the_line_and_a_debugger_keeps_its_hook():
    def hook(frame, event, argument):
        return None

    earlier = sys.gettrace()
    sys.settrace(hook)
    try:
        with pytest.raises(FusionError) as caught:
            cuwheel.fuse(lambda x: -x if is_float(x) else x).source("float32")
        assert sys.gettrace() is hook
    finally:
        sys.settrace(earlier)
    assert f"in is_float, {__file__}:{is_float.__code__.co_firstlineno + 1})" in str(caught.value)


def test_a_question_after_an_inner_trace_is_refused():
    inner = cuwheel.fuse(lambda x: x + 1)
    with pytest.raises(FusionError, match="isinstance"):
        cuwheel.fuse(lambda x: inner(x) * isinstance(x, float)).source("float32")


def test_threads_may_trace_at_once():
    """Python 3.12.3 crashes at a frame that asks for instructions in a thread with no hook."""
    started, may_end, unfinished = threading.Event(), threading.Event(), []

    def slow(x):
        started.set()
        may_end.wait()
        return x * isinstance(x, float)

    def quick(x):
        unfinished.append(x + n for n in range(3))
        return next(unfinished[0])

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(cuwheel.fuse(slow).source, "float32")
        started.wait()
        try:
            assert [node.op for node in cuwheel.fuse(quick).graph.nodes] == [ops.add]
            assert len(list(unfinished[0])) == 2
        finally:
            may_end.set()
        with pytest.raises(FusionError, match="isinstance"):
            other.result()


def test_a_question_after_a_recursive_call_is_refused():
    def nested(x, depth):
        return nested(x, depth - 1) * isinstance(x, float) if depth else x

    with pytest.raises(FusionError, match="isinstance"):
        cuwheel.fuse(lambda x: nested(x, 1)).source("float32")
