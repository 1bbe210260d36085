"""What an exported project says of its operators, whatever they are made from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

STABLE_ABI = (2, 10)
"""The oldest PyTorch whose stable ABI has all that the binding of bare kernels uses."""
STABLE_DEFINE = f"TORCH_TARGET_VERSION={STABLE_ABI[0] << 56 | STABLE_ABI[1] << 48:#x}"

_ANNOTATIONS = {
    "Device": "torch.device",
    "Scalar": "complex",
    "ScalarType": "torch.dtype",
    "Tensor": "torch.Tensor",
}


class SchemaArgument(NamedTuple):
    """An argument or a result in an operator's schema."""

    name: str
    type: str  # as a schema spells it, with no alias mark
    alias: str = ""  # a letter, if the operator writes to it
    default: str = ""

    @property
    def marked_type(self) -> str:
        """The type with its alias mark, such as ``Tensor(a!)``."""
        return self.type.replace("Tensor", f"Tensor({self.alias}!)") if self.alias else self.type


class Schema(NamedTuple):
    """An operator's name, arguments and results."""

    name: str
    arguments: Sequence[SchemaArgument]
    results: Sequence[SchemaArgument]

    @property
    def schema(self) -> str:
        """The text that ``ops.def`` takes."""
        arguments = []
        for each in self.arguments:
            default = f"={each.default}" if each.default else ""
            arguments.append(f"{each.marked_type} {each.name}{default}")
        results = ", ".join(each.marked_type for each in self.results)
        returned = results if len(self.results) == 1 else f"({results})"
        return f"{self.name}({', '.join(arguments)}) -> {returned}"

    @property
    def written(self) -> list[str]:
        """The names of the arguments that it writes to."""
        return [each.name for each in self.arguments if each.alias]

    @property
    def returned_argument(self) -> str:
        """The name of the argument that is its only result, if one is."""
        if len(self.results) == 1:
            for argument in self.arguments:
                if argument.alias and argument.alias == self.results[0].alias:
                    return argument.name
        return ""

    @property
    def native(self) -> "Schema":
        """The operator that C++ implements: this one, or one that returns no argument."""
        return Schema(f"_write_{self.name}", self.arguments, ()) if self.returned_argument else self

    @property
    def dispatch_key(self) -> str:
        """The key to register the operator under.

        The dispatcher picks a backend by a call's tensors, so CUDA needs a tensor in every call.
        """
        by_tensor = any(each.type in ("Tensor", "Tensor[]") for each in self.arguments)
        return "CUDA" if by_tensor else "CompositeExplicitAutograd"


class Registration(NamedTuple):
    """The operators of a project, and the C++ that registers them."""

    operators: Sequence[Schema]
    files: Mapping[str, str]
    """Those of ``torch-ext/``, by name."""
    endings: Mapping[str, str]
    """Text to append to each source, by its path."""
    stable_abi: bool
    """Whether all of the project keeps to PyTorch's stable ABI."""
    has_host_code: bool = False
    """Whether the operators are the user's host functions, and not bare kernels."""


def next_alias(earlier: Sequence[SchemaArgument]) -> str:
    """Return the alias mark of the next tensor that an operator writes to: a, b, c and so on."""
    position = len([argument for argument in earlier if argument.alias])
    return chr(ord("a") + position) if position < 26 else f"a{position}"


def annotation(schema_type: str) -> str:
    """Return the Python annotation for a schema's type."""
    if schema_type.endswith("?"):
        return f"{annotation(schema_type[:-1])} | None"
    if schema_type.endswith("[]"):
        return f"list[{annotation(schema_type[:-2])}]"
    return _ANNOTATIONS.get(schema_type, schema_type)
