"""Host functions as PyTorch's tracers see them: each through an operator of its own.

A generated binding holds this text and runs it, so that it needs no other file and no cuwheel.
"""

import functools
import hashlib
import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

import torch


class Description(NamedTuple):
    """A function's operator, or the ``obstacle`` to having one."""

    parameters: Sequence[str]
    obstacle: str = ""
    schema: str = ""
    written: Mapping[str, int] = {}
    """The position of each argument that it writes to, by its name in the schema."""
    has_results: bool = False
    returned: int | None = None
    """The position of the argument that the function returns, and the operator does not."""
    wraps_result: bool = False
    """Whether the function returns the operator's one result in a tuple."""


class HostFunction:
    """A C++ function on tensors.

    The binding fills the type's call slot in C++, so a plain call runs no Python. Only Dynamo,
    which looks the method up by name, reads ``__call__``.
    """

    __name__: str
    __wrapped__: Callable[..., Any]

    def __init__(
        self, function: Callable[..., Any], description: Description, guard: Callable[[Any], None]
    ) -> None:
        functools.update_wrapper(self, function)
        self.__text_signature__ = getattr(function, "__text_signature__", None)
        self._description, self._guard_writes = description, guard
        self._parameters = tuple(description.parameters)
        self._returned, self._wraps_result = description.returned, description.wraps_result
        self._name = self.__name__
        # Compiled graphs are cached by this name. A loaded module's own is a digest of its code.
        digest = hashlib.sha256(repr((__name__, self._name, description)).encode()).hexdigest()
        self._operator_name = f"{self._name if self._name.isascii() else 'f'}_{digest[:16]}"
        self._definition: Any = None

    def __repr__(self) -> str:
        return f"<host function {self._name}>"

    def __reduce__(self) -> str:
        return self._name

    def torch_operator(self) -> Any:
        """Return its ``torch.library`` operator, which is registered on first use."""
        if self._description.obstacle:
            raise RuntimeError(self._obstacle(needs_grad=False))
        with _lock:
            self._definition = self._definition or self._define()
        return getattr(torch.ops.cuwheel, self._operator_name).default

    def __call__(self, /, *given: Any, **named: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            return self(*given, **named)
        rest = self._parameters[len(given) :]
        values = (*given, *[named[name] for name in rest if name in named])
        if len(values) == len(given) + len(named) == len(self._parameters):
            obstacle = _prepare(self._name, _needs_grad(values))
        else:
            obstacle = f"{self._name}() takes ({', '.join(self._parameters)})"
        if obstacle:
            # Dynamo then leaves the whole call out of its graph, or under fullgraph shows why.
            torch._dynamo.graph_break(msg=obstacle)  # noqa: SLF001
            return self.__wrapped__(*given, **named)
        return self._through_operator(values)

    def _traced(self, /, *given: Any, **named: Any) -> Any:
        """Stand in for a plain call under any other tracer, which would not see a launch."""
        values = inspect.signature(self).bind(*given, **named).args
        # A missing shape matters only to fake tensors, which then say so.
        if not self._description.has_results and (why := self._obstacle(_needs_grad(values))):
            raise RuntimeError(why)
        self.torch_operator()
        return self._through_operator(values)

    def _through_operator(self, values: Sequence[Any]) -> Any:
        result = getattr(torch.ops.cuwheel, self._operator_name).default(*values)
        if self._returned is not None:
            return values[self._returned]
        return (result,) if self._wraps_result else result

    def _obstacle(self, needs_grad: bool) -> str:
        """Say why a call cannot go into a graph, or return "" if it can."""
        name, description = self._name, self._description
        if description.obstacle:
            return f"{name} cannot be traced or compiled: {description.obstacle}"
        if description.has_results:
            if getattr(self._definition, "_abstract_fn", self._refuse_fake) != self._refuse_fake:
                return ""
            return (
                f"nothing tells the shape of what {name} returns; decorate a function that returns "
                f"an empty one with @torch.library.register_fake({name}.torch_operator())"
            )
        if needs_grad:
            return (
                f"a graph would have no gradient for what {name} writes; call it under "
                "torch.no_grad(), or inside a torch.autograd.Function"
            )
        return ""

    def _refuse_fake(self, /, *given: Any) -> NoReturn:
        raise RuntimeError(self._obstacle(needs_grad=False))

    def _define(self) -> Any:
        description = self._description
        definition = torch.library.custom_op(
            f"cuwheel::{self._operator_name}",
            self._run,
            mutates_args=tuple(description.written),
            schema=description.schema,
        )
        if description.has_results:
            definition.register_fake(self._refuse_fake)
        if description.written:
            self._guard_writes(getattr(torch.ops.cuwheel, self._operator_name).default)
        return definition

    def _run(self, /, *values: Any) -> Any:
        """Call the function for its operator, and check what a graph takes for granted."""
        written = _tensors([values[position] for position in self._description.written.values()])
        shapes = [each.shape for each in written]
        result = self.__wrapped__(*values)
        if shapes != [each.shape for each in written]:
            raise RuntimeError(f"{self._name} resized an argument, which no graph can follow")
        if self._returned is None:
            return result[0] if self._wraps_result else result
        if list(map(id, _tensors([result]))) != list(map(id, _tensors([values[self._returned]]))):
            raise RuntimeError(f"{self._name} did not return the argument that it should")
        return None


_lock = threading.Lock()
_functions: dict[str, HostFunction] = {}


def _tensors(values: Sequence[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += _tensors(value)
    return found


def _needs_grad(values: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(each.requires_grad for each in _tensors(values))


def _prepare(name: str, needs_grad: bool) -> str:
    """Register a function's operator, or say why a call cannot go into a graph."""
    function = _functions[name]
    if not (obstacle := function._obstacle(needs_grad)):  # noqa: SLF001
        function.torch_operator()
    return obstacle


# All that torch.compiler.assume_constant_result does, without the seconds that it takes to import.
_prepare._dynamo_marked_constant = True  # type: ignore[attr-defined]  # noqa: SLF001


def install(
    module: ModuleType, table: Mapping[str, Mapping[str, Any]], guard_writes: Callable[[Any], None]
) -> None:
    """Put a ``HostFunction`` in the place of each of the module's functions."""
    for name, fields in table.items():
        _functions[name] = HostFunction(getattr(module, name), Description(**fields), guard_writes)
        setattr(module, name, _functions[name])
