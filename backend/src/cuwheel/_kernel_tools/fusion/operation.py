"""Elementwise operations, and their one registry."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Never

from cuwheel._kernel_tools.fusion.errors import FusionError

if TYPE_CHECKING:
    from cuwheel._kernel_tools.fusion.value import Value

PLACEHOLDER = re.compile(r"\{(\d+|T)\}")

ONE_BOUND = "to clip on one side only, use ops.minimum or ops.maximum"
# What other libraries choose by a keyword.
_VARIANTS = {
    "clip": f"write ops.clip(x, low, high); {ONE_BOUND}",
    "gelu": "the tanh approximation is ops.gelu_tanh",
}

registry: dict[str, "Operation"] = {}


@dataclass(frozen=True, eq=False)
class Operation:
    """Call it inside a fused function. ``cuwheel.ops.register`` makes one."""

    name: str
    arity: int
    expressions: Mapping[str, str] = field(repr=False)
    """CUDA for each kind of operand that it takes: "bool", "int" or "float"."""
    result: str | None = None
    """Its dtype, if that is not the operands'."""
    commutative: bool = False
    definitions: tuple[str, ...] = field(default=(), repr=False)

    def __call__(self, *operands: Any, **keywords: Never) -> "Value":
        from cuwheel._kernel_tools.fusion.value import Value, as_operand

        if keywords:
            raise FusionError(
                f"{self.name}() takes no keyword, such as {next(iter(keywords))}=",
                _VARIANTS.get(self.name, "give its operands by position"),
            )
        self.check_count(len(operands))
        return Value(self, tuple(as_operand(each, f"{self.name}()") for each in operands))

    def check_count(self, count: int) -> None:
        if count != self.arity:
            wanted = "1 operand" if self.arity == 1 else f"{self.arity} operands"
            raise FusionError(f"{self.name}() takes {wanted}, not {count}")


def make_operation(
    name: str,
    expressions: Mapping[str, str | None],
    result: str | None,
    commutative: bool,
    definitions: tuple[str, ...],
) -> Operation:
    if not name.isidentifier() or name.startswith("_"):
        raise FusionError(
            f"{name!r} cannot name an operation", "use a Python name with no _ at its start"
        )
    given = {kind: text for kind, text in expressions.items() if text}
    used = {int(n) for text in given.values() for n in PLACEHOLDER.findall(text) if n != "T"}
    if not used or len(used) != max(used) + 1:
        raise FusionError(
            f"the CUDA of {name}() must use each of its operands, numbered from {{0}}",
            'for example: "{0} / (1 + fabs({1}))"',
        )
    return Operation(name, len(used), given, result, commutative, definitions)


def find_operation(name: str) -> Operation:
    if name not in registry:
        raise FusionError(f"there is no operation {name!r}", how_to_get(name))
    return registry[name]


def how_to_get(name: str) -> str:
    import difflib

    guesses = difflib.get_close_matches(name.lower(), registry, n=1, cutoff=0.65)
    return f"did you mean {guesses[0]}?" if guesses else "add it with cuwheel.ops.register"
