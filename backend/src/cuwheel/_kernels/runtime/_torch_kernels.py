"""Launch a kernel as an operator, whose arguments are the kernel's with all structs flattened."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from . import _arrays, _launcher
from ._torch_guards import torch
from ._torch_hooks import BY_KEY, is_tracing
from ._torch_library import define, native, operator, schema_type

# A call's form is a tuple of its arguments' schema types. A struct's is a tuple in turn.
_NULL = "None"
_BYTES = "int[]"
_GEOMETRY = ("SymInt[]", "SymInt[]", "SymInt", "int?")  # grid, block, shared bytes, stream


def configured(kernel: Any, configuration: Any) -> Any:
    """Return what ``kernel[configuration]`` is while ``torch.compile`` reads the code."""
    if len(configuration) > 2 and configuration[2] is not None:
        raise RuntimeError(
            f"{kernel.__name__}(): torch.compile chooses the stream itself; give None for it"
        )
    return functools.partial(_launch_compiled, kernel, configuration)


def _launch_compiled(kernel: Any, configuration: Any, /, *given: Any, **keywords: Any) -> None:
    names = kernel.parameter_names
    if sorted(keywords) != sorted(names[len(given) :]) or len(given) > len(names):
        raise TypeError(f"{kernel.__name__}() takes each of ({', '.join(names)}) once")
    arguments = (*given, *[keywords[name] for name in names[len(given) :]])
    launch(kernel, configuration, arguments)


def launch(kernel: Any, configuration: Sequence[Any], arguments: Sequence[Any]) -> None:
    """Launch a kernel through PyTorch's dispatcher, if a graph is being made."""
    grid, block = configuration[:2]
    stream = configuration[2] if len(configuration) > 2 else None
    shared_bytes = configuration[3] if len(configuration) > 3 else None
    leaves: list[Any] = []
    form = _flatten_all(kernel, arguments, leaves)
    if torch.compiler.is_dynamo_compiling():
        _check_compiles(kernel, form)
    elif not is_tracing(leaves):
        _launcher.configure_in_operator(kernel, configuration)(*arguments)
        return
    extents = [list(each) if isinstance(each, (tuple, list)) else [each] for each in (grid, block)]
    handle = None if stream is None else _arrays.stream_handle(stream)
    shared_bytes = 0 if shared_bytes is None else shared_bytes
    operator(_define(kernel.key, form))(*leaves, *extents, shared_bytes, handle)


def _check_compiles(kernel: Any, form: tuple[Any, ...]) -> None:
    """Raise, which ends the graph, where the compiler would get a launch wrong."""
    # The compiler drops and reorders operators by their tensors alone, and sees no other memory.
    if kernel.reaches_elsewhere or not _writes_a_tensor(kernel.key, form):
        raise RuntimeError(
            f"{kernel.__name__}() writes to none of its tensors, or uses memory that is none of "
            "them, so torch.compile cannot follow it; launch it outside the compiled function"
        )


def operator_for(kernel: Any, arguments: Sequence[Any]) -> Any:
    """Return the operator for calls with arguments like these."""
    return operator(_define(kernel.key, _flatten_all(kernel, arguments, [])))


def _flatten_all(kernel: Any, arguments: Sequence[Any], leaves: list[Any]) -> tuple[Any, ...]:
    names = kernel.parameter_names
    if len(arguments) != len(names):
        raise TypeError(f"{kernel.__name__}() takes each of ({', '.join(names)}) once")
    form = []
    for index, argument in enumerate(arguments):
        form.append(_flatten(kernel.__name__, names[index], argument, leaves))
    return tuple(form)


def _flatten(kernel: str, name: str, value: Any, leaves: list[Any]) -> Any:
    """Add a value's tensors and numbers to ``leaves``, and return its form."""
    if value is None:
        return _NULL
    if not isinstance(value, (tuple, list)):
        value = native(kernel, name, value)
    if isinstance(value, (tuple, list)):
        return tuple([_flatten(kernel, name, each, leaves) for each in value])
    kind = schema_type(value)
    try:
        leaves.append(value if kind else list(bytes(memoryview(value))))
    except TypeError:
        raise TypeError(f"{kernel}(): '{name}' cannot be a {type(value).__name__}") from None
    return kind or _BYTES


def _rebuilt(form: Any, leaves: Iterator[Any]) -> Any:
    """Undo ``_flatten``."""
    if isinstance(form, tuple):
        return tuple(_rebuilt(each, leaves) for each in form)
    if form == _NULL:
        return None
    return bytes(next(leaves)) if form == _BYTES else next(leaves)


def _types(form: Any, layout: Any) -> Iterator[str]:
    """Yield the schema type of each leaf. What does not fit the layout fails at the launch."""
    if not isinstance(form, tuple):
        if form == "Tensor" and layout.written:
            yield "Tensor!"
        elif form != _NULL:
            yield form
        return
    members = dict(enumerate(layout.members))
    for index, each in enumerate(form):
        member = members.get(0 if layout.kind == "a" else index)
        yield from _types(each, member.layout if member else layout)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _writes_a_tensor(key: str, form: tuple[Any, ...]) -> bool:
    return "Tensor!" in _types(form, BY_KEY[key].layout)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _define(key: str, form: tuple[Any, ...]) -> str:
    kernel = BY_KEY[key]

    def run(*given: Any) -> None:
        *leaves, grid, block, shared_bytes, stream = given
        start = _launcher.configure_in_operator(kernel, (grid, block, stream, shared_bytes))
        start(*_rebuilt(form, iter(leaves)))

    types = (*_types(form, kernel.layout), *_GEOMETRY)
    return define(kernel.__name__, (kernel.key, form), types, 0, run, lambda *_: None)
