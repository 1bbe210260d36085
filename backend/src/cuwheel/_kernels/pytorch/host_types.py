"""The C++ types that a bound function may take and return, from the compiler's names for them."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass, replace

SUPPORTED = (
    "at::Tensor, torch::stable::Tensor, at::Scalar, at::ScalarType, at::Device, bool, integers, "
    "float, double, std::string and std::string_view, and std::optional, std::vector, "
    "at::ArrayRef, std::tuple and std::pair of these"
)

STABLE_LIST = "torch::headeronly::HeaderOnlyArrayRef"

_VIEWS = ("at::ArrayRef", "at::OptionalArrayRef", STABLE_LIST, "std::string_view")
_PLAIN_TYPES = {
    "at::Tensor": "at::Tensor",
    "torch::stable::Tensor": "torch::stable::Tensor",
    "torch::stable::Device": "torch::stable::Device",
    "c10::Device": "at::Device",
    "c10::Scalar": "at::Scalar",
    "c10::ScalarType": "at::ScalarType",
    "bool": "bool",
    "double": "double",
    "float": "float",
    "void": "void",
}
_STRINGS = {"std::basic_string": "std::string", "std::basic_string_view": "std::string_view"}
_CONTAINERS = {
    "c10::ArrayRef": "at::ArrayRef",
    "c10::HeaderOnlyArrayRef": STABLE_LIST,
    "c10::OptionalArrayRef": "at::OptionalArrayRef",
    "std::optional": "std::optional",
    "std::vector": "std::vector",
}
_TUPLES = ("std::pair", "std::tuple")
_INTEGER_WORDS = {"char", "int", "long", "short", "signed", "unsigned"}
# By their sorted words without `int`, since gcc and clang order the words differently.
# `long long` keeps its name: to C++ it is another type than int64_t.
_INTEGERS = {
    "char signed": "int8_t",
    "char unsigned": "uint8_t",
    "short": "int16_t",
    "short unsigned": "uint16_t",
    "": "int",
    "unsigned": "uint32_t",
    "long": "int64_t",
    "long unsigned": "uint64_t",
    "long long": "long long",
    "long long unsigned": "unsigned long long",
}


@dataclass(frozen=True)
class HostType:
    """The C++ type of a parameter or a result. ``items`` are its template arguments."""

    name: str
    """As people write it. For a type that cannot be bound, as the compiler does."""
    items: tuple[HostType, ...] = ()
    const: bool = False
    reference: str = ""
    known: bool = True

    def __str__(self) -> str:
        return f"{'const ' if self.const else ''}{self.plain}{self.reference}"

    @property
    def plain(self) -> str:
        """Its spelling without ``const`` or a reference."""
        if not self.items:
            return self.name
        arguments = ", ".join(str(item) for item in self.items)
        return f"{self.name}<{arguments}>"

    @property
    def supported(self) -> bool:
        """Whether it can be bound, template arguments included."""
        return self.known and all(item.supported for item in self.items)

    @property
    def holds_tensor(self) -> bool:
        """Whether it is a tensor or contains one."""
        return bool(re.search(r"\b(?:at|torch::stable)::Tensor\b", self.plain))

    @property
    def is_stable(self) -> bool:
        """Whether it is or contains a type of PyTorch's stable ABI."""
        return "torch::stable::" in self.plain or STABLE_LIST in self.plain

    @property
    def is_view(self) -> bool:
        """Whether it points into memory that it does not own."""
        return self.name in _VIEWS

    @property
    def is_integer(self) -> bool:
        """Whether it is an integer type other than bool."""
        return self.name in _INTEGERS.values()

    @property
    def is_tuple(self) -> bool:
        """Whether it is a ``std::tuple`` or a ``std::pair``."""
        return self.name in _TUPLES

    @property
    def is_writable_reference(self) -> bool:
        """Whether it is an lvalue reference that is not const."""
        return self.reference == "&" and not self.const


def parse(spelling: str) -> HostType:
    """Parse a spelling with no typedefs: ``const std::optional<c10::ArrayRef<long int> >&``."""
    return _parse(deque(re.findall(r"[\w:]+|&&|\S", spelling.replace("__cxx11::", ""))))


def _parse(tokens: deque[str]) -> HostType:
    """Take one type from the front of the tokens."""
    words: list[str] = []
    items: list[HostType] = []
    while tokens and tokens[0] not in ",>":
        token = tokens.popleft()
        if token == "<":
            items.append(_parse(tokens))
            while tokens and tokens.popleft() == ",":
                items.append(_parse(tokens))
        else:
            words.append(token)
    reference = ""
    if words and words[-1] in ("&", "&&"):
        reference = words.pop()
    named = _named([word for word in words if word != "const"], tuple(items))
    return replace(named, const="const" in words, reference=reference)


def _named(words: list[str], items: tuple[HostType, ...]) -> HostType:
    """Return the type that the compiler's words stand for, under its usual name."""
    name = " ".join(words)
    if words and _INTEGER_WORDS.issuperset(words):
        key = " ".join(sorted(word for word in words if word != "int"))
        return HostType(_INTEGERS.get(key, name), known=key in _INTEGERS)
    if name in _PLAIN_TYPES:
        return HostType(_PLAIN_TYPES[name])
    # Beyond its first argument, a container may have only the standard ones.
    usual = all(item.name in ("std::allocator", "std::char_traits") for item in items[1:])
    if name in _STRINGS and usual and items[0].name == "char":
        return HostType(_STRINGS[name])
    if name in _CONTAINERS and usual:
        return HostType(_CONTAINERS[name], items[:1])
    return HostType(name, items, known=name in _TUPLES)
