"""Find the parameters of whatever is fused: a function, a module, a ufunc or a built-in."""

import dis
import functools
import inspect
import itertools
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from cuwheel._kernels.fusion import torch_functions
from cuwheel._kernels.fusion.attributes import tensor_error
from cuwheel._kernels.fusion.dtypes import KINDS, as_number
from cuwheel._kernels.fusion.fusion_error import FusionError
from cuwheel._kernels.fusion.parameters import FusedParameter, Held

_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE", "STORE_FAST_LOAD_FAST")
_TESTS = ("IF_TRUE", "IF_FALSE", "_OR_POP", "UNARY_NOT", "TO_BOOL", "IS_OP")


def plain_function(name: str, body: Any) -> tuple[str, Callable[..., object]]:
    """Return a name for ``body``, and a function that does the same and has a signature."""
    if isinstance(body, functools.partial):
        _, function = plain_function(name, body.func)
        return name, functools.partial(function, *body.args, **body.keywords)
    if _is_a(body, "torch.nn", "Module"):
        name = type(body).__name__
        tensors = [*body.named_parameters(), *body.named_buffers()]
        if tensors:
            attribute, _ = tensors[0]
            raise tensor_error(name, attribute)
        return name, _with_signature_of(body.forward, body)
    if _is_a(body, "numpy", "ufunc"):
        if body.nin == 1:
            return name, lambda x: body(x)
        return name, lambda x1, x2: body(x1, x2)
    in_torch = torch_functions.name_in_torch(body) if inspect.isbuiltin(body) else None
    if in_torch in torch_functions.FORMULAS:
        traced = functools.partial(torch_functions.trace, in_torch)
        return in_torch, _with_signature_of(torch_functions.FORMULAS[in_torch], traced)
    return name, body


def parameters_of(name: str, function: Callable[..., object]) -> tuple[FusedParameter, ...]:
    """Return a function's parameters, and refuse those that a kernel cannot take."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        raise FusionError(
            f"{name}() does not tell its parameters", "call it from a function of your own"
        ) from None
    found, positional, held_defaults = [], [], {}
    for each in signature.parameters.values():
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise FusionError(f"{name}() takes {each}", "give each parameter a name of its own")
        default = as_number(each.default)
        if default is None and isinstance(getattr(each.default, "shape", None), tuple):
            raise FusionError(
                f"{name}() has an array as the default of {each.name!r}",
                "give a number as the default, or none",
            )
        if each.kind is not each.KEYWORD_ONLY:
            positional.append(each.name)
        if _is_held(each, function):
            held_defaults[each.name] = each.default
            continue
        annotation = getattr(each.annotation, "__name__", each.annotation)  # a type, or its text
        kind = annotation if annotation in KINDS else None
        # Held parameters are left out, so those after one no longer have their positions.
        keyword_only = each.kind is each.KEYWORD_ONLY or bool(held_defaults)
        found.append(FusedParameter(each.name, kind, default, keyword_only))
    if not found:
        return ()
    _refuse_method(name, function, found[0].name)
    if held_defaults:
        start = len([each for each in found if not each.keyword_only])
        held = Held(tuple(held_defaults.items()), tuple(positional), start)
        found[0] = found[0]._replace(held=held)
    return tuple(found)


def _refuse_method(name: str, function: Callable[..., object], first_parameter: str) -> None:
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    if first_parameter in ("self", "cls") and owner and not owner.endswith("<locals>"):
        raise FusionError(
            f"{name}() is a method, but a fused function takes only arrays and numbers",
            "make it a @staticmethod or a function, "
            f"and pass in what it reads of {first_parameter}",
        )


def _is_held(parameter: inspect.Parameter, function: Callable[..., object]) -> bool:
    """Whether a parameter's default is no number, or is a bool that the function branches on."""
    if not isinstance(parameter.default, bool):
        return parameter.default is not parameter.empty and as_number(parameter.default) is None
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return parameter.name == "inplace"
    return _branches_on(code, parameter.name)


def _branches_on(code: CodeType, parameter: str) -> bool:
    """Whether the code tests a parameter. This reads bytecode, since nothing is traced yet."""
    steps = []
    for step in dis.get_instructions(code):
        # Without the constant, `flag is True` reads as any other test of it does.
        is_bool = step.opname == "LOAD_CONST" and isinstance(step.argval, bool)
        if not is_bool and step.opname not in ("COPY", "EXTENDED_ARG"):
            steps.append(step)
    for step, following in itertools.pairwise(steps):
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if step.opname.startswith(_LOADS) and parameter in names:
            is_tested = names[-1] == parameter and following.opname.endswith(_TESTS)
            # Any use of `inplace` counts, since it is often only passed on to torch.
            if is_tested or parameter == "inplace":
                return True
    return False


def _is_a(given: object, module: str, name: str) -> bool:
    """Whether it is of a library's class. It cannot be, unless that library is imported."""
    return isinstance(given, getattr(sys.modules.get(module), name, ()))


def _with_signature_of(model: Any, function: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(model)
    def call(*arguments: object, **keywords: object) -> object:
        return function(*arguments, **keywords)

    return call
