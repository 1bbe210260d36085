"""The C++ that registers operators through PyTorch's stable ABI."""

from collections.abc import Sequence
from pathlib import Path
from string import Template

from cuwheel._kernels.hub.schema import Schema

_LIBRARY = Template("""\
STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) {
$definitions
}

$implementations""")


def stable_library(declared: Sequence[Schema], implemented: Sequence[Schema]) -> str:
    """Return the blocks that define operators, and register ``op_<name>`` for some."""
    keys = sorted({operator.dispatch_key for operator in implemented})
    return _LIBRARY.substitute(
        definitions="\n".join(f'    ops.def("{each.schema}");' for each in declared),
        implementations="\n".join(_implementations(key, implemented) for key in keys),
    )


def shipped(*names: str) -> dict[str, str]:
    """Return the texts of files that go into a project as they are."""
    return {name: Path(__file__).with_name(name).read_text("utf-8") for name in names}


def _implementations(key: str, operators: Sequence[Schema]) -> str:
    """Return the C++ block that registers the operators of one dispatch key."""
    text = f"STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, {key}, ops) {{\n"
    for operator in operators:
        if operator.dispatch_key == key:
            text += f'    ops.impl("{operator.name}", TORCH_BOX(&op_{operator.name}));\n'
    return text + "}\n"
