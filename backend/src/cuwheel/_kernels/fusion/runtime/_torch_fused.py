"""The calls of a fused function that PyTorch takes part in: traced, compiled or recorded ones."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from . import _torch_rules as rules

# These are a kernel module's, and lie beside this file only in a built one.
from ._torch_guards import torch  # type: ignore[import-not-found, unused-ignore]
from ._torch_hooks import BY_KEY, is_tracing  # type: ignore[import-not-found, unused-ignore]
from ._torch_library import (  # type: ignore[import-not-found, unused-ignore]
    CPU_TENSOR,
    define,
    native,
    operator,
    schema_type,
)

Function: TypeAlias = Any  # of _fused.py, which imports this file
_NUMBER_TYPES = {"bool": bool, "SymInt": int, "float": float}


def call_unwatched(function: Function, arguments: Sequence[Any], out: Any) -> Any:
    """Make a call that autograd records, or that has a tensor for a number."""
    _refuse_assigned_tensors(function, arguments)
    if out is None and rules.wanted_gradients(arguments):
        return _recorder(function)(*_natives(function, arguments))
    _refuse_gradients(function, arguments, ())
    return function.launch(_with_numbers(arguments), out)


def call_operator(function: Function, arguments: Sequence[Any], out: Any) -> Any:
    """Make a call through PyTorch's dispatcher."""
    arguments = _natives(function, arguments)
    names = function.result_names
    given: Sequence[Any]
    if out is None:
        given = [None] * len(names)
    elif isinstance(out, (tuple, list)):
        given = out
    else:
        given = [out]
    if len(given) != len(names):
        raise TypeError(
            f"{function.name}() has {len(names)} results: give an array or None for each"
        )
    is_given = tuple([each is not None for each in given])
    written = []
    for index, result in enumerate(given):
        if result is not None:
            written.append(native(function.name, names[index], result))
    if written:
        _refuse_assigned_tensors(function, arguments)
        _refuse_gradients(function, arguments, written)
        if not torch.compiler.is_dynamo_compiling():
            rules.refuse_tangents(function.name, [*arguments, *written])
            if not is_tracing([*arguments, *written]):
                return function.launch(_with_numbers(arguments), out, True)
    returned = operator_for(function, arguments, is_given)(*arguments, *written)
    fresh = list(returned) if isinstance(returned, (tuple, list)) else [returned]
    results = [fresh.pop(0) if each is None else each for each in given]
    return tuple(results) if function.returns_tuple else results[0]


def operator_for(function: Function, arguments: Sequence[Any], is_given: tuple[bool, ...]) -> Any:
    """Return the operator for arguments like these. It also takes the results that are given."""
    _refuse_assigned_tensors(function, arguments)
    types = tuple([_type_of(each) for each in _natives(function, arguments)])
    # Only torch.compile caches a backward. jit.trace wants one operator with and without gradients.
    wanted = rules.wanted_gradients(arguments) if torch.compiler.is_dynamo_compiling() else ()
    dtypes = tuple([_kind_name(each) for each in arguments]) if wanted else ()
    return operator(_define(function.key, types, is_given, dtypes, wanted))


def _type_of(argument: Any) -> Any:
    is_number = isinstance(argument, torch.Tensor) and not rules.is_array(argument)
    return CPU_TENSOR if is_number else schema_type(argument)


def _natives(function: Function, arguments: Sequence[Any]) -> tuple[Any, ...]:
    """Return the arguments as tensors and Python's numbers."""
    natives = []
    for index, argument in enumerate(arguments):
        name = function.parameters[index]
        natives.append(native(function.name, name, argument))
        if schema_type(natives[-1]) is None:
            raise TypeError(
                f"{function.name}(): '{name}' must be a GPU array or a number, "
                f"not {type(argument).__name__}"
            )
    return tuple(natives)


def _refuse_gradients(function: Function, arguments: Sequence[Any], out: Sequence[Any]) -> None:
    wanted = rules.wanted_gradients([*arguments, *out])
    if wanted:
        name = function.parameters[wanted[0]] if wanted[0] < len(arguments) else "out"
        raise ValueError(
            f"{function.name}(): '{name}' requires a gradient, which a call with out= "
            "does not record; detach it, or call under torch.no_grad()"
        )


def _refuse_assigned_tensors(function: Function, arguments: Sequence[Any]) -> None:
    """A 0-dim tensor on the CPU counts as a number, but Python's ``+=`` would write to it."""
    for position in function.assigned:
        argument = arguments[position]
        if isinstance(argument, torch.Tensor) and not rules.is_array(argument):
            raise TypeError(
                f"{function.name}() would write to the tensor '{function.parameters[position]}' in "
                "place, which a fused function cannot do; write x = x + y for x += y"
            )


def _with_numbers(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """Put its number in the place of each 0-dim tensor on the CPU."""
    values = []
    for argument in arguments:
        is_number = isinstance(argument, torch.Tensor) and not rules.is_array(argument)
        values.append(argument.item() if is_number else argument)
    return tuple(values)


def _kind_name(argument: Any) -> str:
    """Return an array's dtype, or the schema's type for a number."""
    if rules.is_array(argument):
        return "array of " + rules.dtype_name(argument)
    if not isinstance(argument, torch.Tensor):
        return str(schema_type(argument))
    if argument.dtype == torch.bool:
        return "bool"
    return "float" if argument.is_floating_point() else "SymInt"


def _kinds(names: Sequence[str]) -> tuple[str | type, ...]:
    return tuple(_NUMBER_TYPES.get(each, each.removeprefix("array of ")) for each in names)


def _backward_for(function: Function, arguments: Sequence[Any], wanted: tuple[int, ...]) -> Any:
    """Return the fields of a ``_fused.Backward``, with a plain callable for its function."""
    backward, *rest = function.backward(_kinds([_kind_name(each) for each in arguments]), wanted)
    return (lambda *given: backward.call(given, None), *rest)


def _recorder(function: Function) -> Any:
    if function.recorder is None:
        function.recorder = rules.recording(
            function.name,
            function.parameters,
            lambda *arguments: function.launch(arguments, None),
            functools.partial(_backward_for, function),
        )
    return function.recorder


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator, unused-ignore]
def _define(
    key: str,
    types: tuple[str, ...],
    is_given: tuple[bool, ...],
    kind_names: tuple[str, ...] = (),
    wanted: tuple[int, ...] = (),
) -> str:
    """Define a function's operator, and return its name. ``wanted`` is for this call's backward."""
    function = BY_KEY[key]
    count = len(types)
    identity: list[object] = [function.identity, is_given]
    if wanted:
        # A graph from PyTorch's cache calls the backward's operator without having traced it.
        backward = function.backward(_kinds(kind_names), wanted)
        identity += [_define_backward(backward, types), *backward[1:]]

    def allocate(*given: Any) -> list[Any]:
        arguments, written = given[:count], list(given[count:])
        if not any(rules.is_array(each) for each in arguments) and not all(is_given):
            raise TypeError(
                f"{function.name}(): 'out' must be given, since no argument is an array"
            )
        variant = function.variant(_kinds([_kind_name(each) for each in arguments]))
        results = []
        for result, is_written in zip(variant.results, is_given, strict=True):
            if is_written:
                results.append(written.pop(0))
            else:
                results.append(rules.new_result(result.dtype_name, result.positions, arguments))
        return results

    def returned(results: Sequence[Any]) -> Any:
        fresh = tuple(each for index, each in enumerate(results) if not is_given[index])
        if not fresh:
            return None
        return fresh[0] if len(fresh) == 1 else fresh

    def run(*given: Any) -> Any:
        results = allocate(*given)  # As the fake does, so that both have the same strides.
        function.launch(_with_numbers(given[:count]), results, True)
        return returned(results)

    def for_autograd(defined: Any) -> Callable[..., Any]:
        backward_for = functools.partial(_backward_for, function)
        return rules.autograd_kernel(function.name, function.parameters, defined, backward_for)

    def fake(*given: Any) -> Any:
        return returned(allocate(*given))

    written_types = ("Tensor!",) * is_given.count(True)
    name: str = define(
        function.name,
        identity,
        types=(*types, *written_types),
        result_count=is_given.count(False),
        kernel=run,
        fake=fake,
        for_autograd=None if any(is_given) else for_autograd,
    )
    return name


def _define_backward(backward: Any, forward_types: Sequence[str]) -> str | None:
    if backward.function is None:
        return None
    types = []
    for kind, index in backward.sources:
        if kind == "argument":
            types.append(forward_types[index])
        else:
            types.append("Tensor" if kind == "gradient" else "bool")
    none_given = (False,) * len(backward.function.result_names)
    return str(_define(backward.function.key, tuple(types), none_given))
