"""A kernel's name and parameters, as the compiler sees them.

Every type has ``spelling``, the C++ that its author wrote (typedefs kept), and ``size`` in bytes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Scalar:
    """A number, bool or enum. ``dtype`` is NumPy's name for it, or torch's where NumPy has none."""

    spelling: str
    size: int
    dtype: str


@dataclass(frozen=True)
class Pointer:
    """A pointer or reference. ``target`` is None for void and for an incomplete type."""

    spelling: str
    target: Type | None
    const: bool  # whether the target is const
    size: int = 8


@dataclass(frozen=True)
class Array:
    """A C array of fixed length."""

    spelling: str
    size: int
    item: Type
    length: int


@dataclass(frozen=True)
class Field:
    """A data member of a struct."""

    name: str  # empty for an anonymous union
    offset: int
    type: Type
    first_bit: int = 0
    bit_count: int = 0  # not 0 for a bit-field


@dataclass(frozen=True)
class Struct:
    """A struct or class. The fields of its bases and anonymous structs count as its own."""

    spelling: str
    size: int
    name: str
    fields: tuple[Field, ...]


@dataclass(frozen=True)
class Opaque:
    """A union, or another type that can only be given as bytes."""

    spelling: str
    size: int


Type: TypeAlias = Scalar | Pointer | Array | Struct | Opaque


@dataclass(frozen=True)
class Parameter:
    """One parameter of a kernel."""

    name: str  # empty if the source gives none
    type: Type


@dataclass(frozen=True)
class Signature:
    """A kernel's names, parameters and place in the source."""

    symbol: str  # what the driver knows it by
    name: str  # with template arguments: "scale<float,4>"
    scope: tuple[str, ...]  # its named namespaces
    parameters: tuple[Parameter, ...]
    file: str  # where it is defined
    line: int
    syncs_grid: bool = False
    only_read: frozenset[tuple[int, int]] = frozenset()
    """The pointers that it surely only reads: each one's parameter, and its offset in that."""
    reaches_elsewhere: bool = False
    """Whether it writes to a variable, or uses an address that is none of its pointers."""

    @property
    def qualified_name(self) -> str:
        """The name with its namespaces."""
        return "::".join((*self.scope, self.name))

    def __str__(self) -> str:
        declared = (_declare(each.type.spelling, each.name) for each in self.parameters)
        return f"{self.qualified_name}({', '.join(declared)})"


@dataclass(frozen=True)
class Variable:
    """A ``__constant__``, ``__device__`` or ``__managed__`` variable."""

    symbol: str
    name: str
    scope: tuple[str, ...]
    type: Type
    file: str  # the source that it is compiled in

    def __str__(self) -> str:
        return _declare(self.type.spelling, "::".join((*self.scope, self.name)))


def _declare(spelling: str, name: str) -> str:
    if spelling.endswith(("*", "&")):
        return f"{spelling}{name}"
    return f"{spelling} {name}".rstrip()
