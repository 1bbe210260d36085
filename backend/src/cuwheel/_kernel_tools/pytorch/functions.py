"""Host functions that take or return tensors, as the compiler sees them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cuwheel._kernel_tools.handles import naming
from cuwheel._kernel_tools.handles.signature import Opaque, Parameter, Signature
from cuwheel._kernel_tools.pytorch.host_types import HostType
from cuwheel.errors import CompileError


@dataclass(frozen=True)
class HostFunction:
    """A C++ function that takes or returns a tensor."""

    symbol: str
    name: str
    scope: tuple[str, ...]
    parameters: tuple[tuple[str, HostType], ...]
    result: HostType
    c_linkage: bool

    def __str__(self) -> str:
        parameters = ", ".join(f"{kind} {name}".rstrip() for name, kind in self.parameters)
        return f"{self.result} {self.full_name.removeprefix('::')}({parameters})"

    @property
    def full_name(self) -> str:
        """Its name from the global namespace on."""
        return "::".join(("", *self.scope, self.name))

    @property
    def parameter_types(self) -> str:
        """The parameter list as C++, without names and brackets."""
        return ", ".join(str(kind) for _, kind in self.parameters)

    @property
    def signature(self) -> Signature:
        """The function in the form that kernels have, so that both are named by the same rules."""
        parameters = (Parameter(name, Opaque(str(kind), 0)) for name, kind in self.parameters)
        return Signature(self.symbol, self.name, self.scope, tuple(parameters), "", 0)

    @property
    def types(self) -> tuple[HostType, ...]:
        """The types of the parameters, then that of the result."""
        return (*(kind for _, kind in self.parameters), self.result)

    @property
    def is_stable(self) -> bool:
        """Whether it takes or returns a type of PyTorch's stable ABI."""
        return any(kind.is_stable for kind in self.types)

    @property
    def written(self) -> list[int]:
        """The positions of the parameters that it may write to."""
        # A function that returns nothing has its outputs among the tensors that are not const.
        returns_nothing = self.result.plain == "void"
        return [
            position
            for position, (_, kind) in enumerate(self.parameters)
            if kind.holds_tensor
            and (
                kind.is_writable_reference or (returns_nothing and not (kind.const or kind.is_view))
            )
        ]

    @property
    def results(self) -> tuple[HostType, ...]:
        """The type of each result: none for void, and a tuple's items."""
        if self.result.is_tuple:
            return self.result.items
        return () if self.result.plain == "void" else (self.result,)

    @property
    def obstacle(self) -> str | None:
        """The reason why it cannot be bound, or None if it can."""
        for name, kind in self.parameters:
            if not kind.supported or any(item.reference for item in kind.items):
                return f"its parameter `{name}` is a {kind}"
        return None if self.result.supported else f"it returns a {self.result}"


class HostCode(NamedTuple):
    """What the compiled sources define and call on the host."""

    functions: list[HostFunction]
    module_entry: str | None
    """The ``PyInit_`` function of sources that bind themselves."""
    torch_cuda_symbols: list[str]
    """The functions that the sources call and that only a CUDA build of PyTorch has."""
    registers_operators: bool

    def named_in(self, text: str) -> "HostCode":
        """Keep the functions that the text names. A declaration leaves no trace in an object."""
        words = set(re.findall(r"\w+", text))
        return self._replace(functions=[each for each in self.functions if each.name in words])


class NoHostFunctionError(CompileError):
    """The sources compile, but have no function on tensors."""


def by_python_name(functions: Sequence[HostFunction]) -> dict[str, HostFunction]:
    """Return the functions by distinct Python names."""
    names = naming.handle_names([function.signature for function in functions])
    return dict(zip(names, functions, strict=True))


def no_function_error(subject: str) -> CompileError:
    """Return the error for sources that have no function to bind."""
    return NoHostFunctionError(
        f"{subject} defines no host function that takes or returns an at::Tensor",
        "expected one such as `at::Tensor relu(const at::Tensor& x) { ... }`, "
        "and not static, inline or a template",
    )
