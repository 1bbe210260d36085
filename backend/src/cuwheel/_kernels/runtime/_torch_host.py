"""Host functions as PyTorch's tracers see them: each through an operator of its own.

A generated binding holds this text and runs it, so that it needs no other file and no cuwheel.
"""

import functools
import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from . import _torch_private as private
from ._torch_guards import missing_shape, needs_grad, tensors_in, torch
from ._torch_library import define_open, operator, operator_name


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

    def __init__(self, function: Callable[..., Any], description: Description) -> None:
        functools.update_wrapper(self, function)
        self.__text_signature__ = getattr(function, "__text_signature__", None)
        self._description = description
        self._parameters = tuple(description.parameters)
        self._returned = description.returned
        self._wraps_result = description.wraps_result
        self._name = self.__name__
        self._operator_name = operator_name(self._name, description)
        self._definition: Any = None

    def __repr__(self) -> str:
        return f"<host function {self._name}>"

    def __reduce__(self) -> str:
        return self._name

    def torch_operator(self) -> Any:
        """Return its ``torch.library`` operator, which is registered on first use."""
        if self._description.obstacle:
            raise RuntimeError(self._obstacle(has_gradients=False))
        with _lock:
            if self._definition is None:
                self._definition = self._define()
        return operator(self._operator_name)

    def __call__(self, /, *given: Any, **named: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            return self(*given, **named)  # No recursion: this goes to the call slot in C++.
        rest = self._parameters[len(given) :]
        by_keyword = [named[name] for name in rest if name in named]
        values = (*given, *by_keyword)
        if len(by_keyword) == len(named) and len(values) == len(self._parameters):
            obstacle = _prepare(self._name, needs_grad(values))
        else:
            obstacle = f"{self._name}() takes ({', '.join(self._parameters)})"
        if obstacle:
            private.graph_break(obstacle)
            return self.__wrapped__(*given, **named)
        return self._through_operator(values)

    def _traced(self, /, *given: Any, **named: Any) -> Any:
        """Stand in for a plain call under any other tracer, which would not see a launch."""
        values = inspect.signature(self).bind(*given, **named).args
        # A missing shape matters only to fake tensors, which then say so.
        if not self._description.has_results:
            obstacle = self._obstacle(needs_grad(values))
            if obstacle:
                raise RuntimeError(obstacle)
        self.torch_operator()
        return self._through_operator(values)

    def _through_operator(self, values: Sequence[Any]) -> Any:
        result = operator(self._operator_name)(*values)
        if self._returned is not None:
            return values[self._returned]
        return (result,) if self._wraps_result else result

    def _obstacle(self, has_gradients: bool) -> str:
        """Say why a call cannot go into a graph, or return "" if it can."""
        name = self._name
        description = self._description
        if description.obstacle:
            return f"{name} cannot be traced or compiled: {description.obstacle}"
        if description.has_results:
            fake = private.fake_of(self._definition, default=self._refuse_fake)
            if fake != self._refuse_fake:  # The user has registered one.
                return ""
            return missing_shape(name, f"{name}.torch_operator()")
        if has_gradients:
            return (
                f"a graph would have no gradient for what {name} writes; call it under "
                "torch.no_grad(), or inside a torch.autograd.Function"
            )
        return ""

    def _refuse_fake(self, /, *given: Any) -> NoReturn:
        raise RuntimeError(self._obstacle(has_gradients=False))

    def _define(self) -> Any:
        description = self._description
        fake = self._refuse_fake if description.has_results else None
        written = list(description.written)
        return define_open(self._operator_name, description.schema, written, self._run, fake)

    def _run(self, /, *values: Any) -> Any:
        """Call the function for its operator, and check what a graph takes for granted."""
        written = tensors_in([values[position] for position in self._description.written.values()])
        shapes = [each.shape for each in written]
        result = self.__wrapped__(*values)
        if shapes != [each.shape for each in written]:
            raise RuntimeError(f"{self._name} resized an argument, which no graph can follow")
        if self._returned is None:
            return result[0] if self._wraps_result else result
        expected = tensors_in([values[self._returned]])
        if [id(each) for each in tensors_in([result])] != [id(each) for each in expected]:
            raise RuntimeError(f"{self._name} did not return the argument that it should")
        return None


_lock = threading.Lock()
_functions: dict[str, HostFunction] = {}


@private.constant_result
def _prepare(name: str, has_gradients: bool) -> str:
    """Register a function's operator, or say why a call cannot go into a graph."""
    function = _functions[name]
    obstacle = function._obstacle(has_gradients)  # noqa: SLF001
    if not obstacle:
        function.torch_operator()
    return obstacle


def install(module: ModuleType, table: Mapping[str, Mapping[str, Any]]) -> None:
    """Put a ``HostFunction`` in the place of each of the module's functions."""
    for name, fields in table.items():
        _functions[name] = HostFunction(getattr(module, name), Description(**fields))
        setattr(module, name, _functions[name])
