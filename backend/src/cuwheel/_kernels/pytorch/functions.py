"""Host functions that take or return tensors, as the compiler sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cuwheel._kernels.handles import naming
from cuwheel._kernels.handles.signature import Opaque, Parameter, Signature
from cuwheel._kernels.pytorch.host_types import HostType
from cuwheel.errors import CompileError

UNREAD_SCHEMA = (
    "its schema could not be read, so nothing tells which tensors it writes to; give ops.def the "
    "schema as a plain string, and name the function in ops.impl"
)


@dataclass(frozen=True)
class HostFunction:
    """A C++ function that takes or returns a tensor."""

    symbol: str
    name: str
    scope: tuple[str, ...]
    parameters: tuple[tuple[str, HostType], ...]
    result: HostType
    c_linkage: bool
    marked: frozenset[int] = frozenset()
    """The positions of the parameters that its schema in a C++ file marks as written."""
    returned: int | None = None
    """The position of the parameter that it returns, if that schema says so."""
    has_unread_schema: bool = False
    """Whether it may have a schema that the text does not show, and so write to any tensor."""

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
        positions = []
        for position, (_, kind) in enumerate(self.parameters):
            is_const = kind.const or kind.is_view
            is_output = returns_nothing and (self.has_unread_schema or not is_const)
            is_declared = position in self.marked or kind.is_writable_reference
            if kind.holds_tensor and (is_output or is_declared):
                positions.append(position)
        return positions

    @property
    def may_hide_writes(self) -> bool:
        """Whether its schema may mark a tensor that ``written`` does not list."""
        count = sum(kind.holds_tensor for _, kind in self.parameters)
        return self.has_unread_schema and len(self.written) < count

    @property
    def written_references(self) -> list[int]:
        """The positions of the tensors that it takes by a reference that is not const."""
        kinds = [kind for _, kind in self.parameters]
        return [position for position in self.written if kinds[position].is_writable_reference]

    @property
    def surely_written(self) -> list[int]:
        """The positions of the parameters that are known to be written.

        Many functions only read a ``Tensor&``. Without a schema's marks, one counts only if the
        function has no other and returns nothing.
        """
        if self.marked:
            return sorted(self.marked)
        references = self.written_references
        is_only_output = not self.results and len(references) == 1
        return references if is_only_output else []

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


class NoHostFunctionError(CompileError):
    """The sources compile, but have no function on tensors."""


def by_python_name(functions: Sequence[HostFunction]) -> dict[str, HostFunction]:
    """Return the functions by distinct Python names."""
    names = naming.handle_names([function.signature for function in functions])
    return dict(zip(names, functions, strict=True))


def no_function_error(subject: str) -> CompileError:
    """Return the error for sources that have no function to bind."""
    return NoHostFunctionError(
        f"{subject} defines no host function that takes or returns a tensor",
        "expected one such as `Tensor relu(const Tensor& x) { ... }`, with at::Tensor or "
        "torch::stable::Tensor, and not static, inline or a template",
    )
