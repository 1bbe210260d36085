"""Host functions that take or return tensors, as the compiler sees them."""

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


def by_python_name(functions: Sequence[HostFunction]) -> dict[str, HostFunction]:
    """Return the functions by distinct Python names."""
    names = naming.handle_names([function.signature for function in functions])
    return dict(zip(names, functions, strict=True))


def no_function_error(subject: str) -> CompileError:
    """Return the error for sources that have no function to bind."""
    return CompileError(
        f"{subject} defines no host function that takes or returns an at::Tensor",
        "expected one such as `at::Tensor relu(const at::Tensor& x) { ... }`, "
        "and not static, inline or a template",
    )
