"""Check an operation's CUDA expressions, and put the operation in the registry."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from importlib.machinery import ExtensionFileLoader

from cuwheel._kernels.fusion.dtypes import dtype_name
from cuwheel._kernels.fusion.fusion_error import FusionError
from cuwheel._kernels.fusion.symbolic import Operation, registry

PLACEHOLDER = re.compile(r"\{(\d+|T)\}")
"""In an expression, ``{0}`` is the first operand and ``{T}`` the operands' C++ type."""


def add_operation(
    name: str,
    cuda: str | None = None,
    integer: str | None = None,
    boolean: str | None = None,
    result: object = None,
    commutative: bool = False,
    definitions: str | Sequence[str] = (),
    derivative: Callable[..., object] | None = None,
) -> Operation:
    """Register an operation and return it. ``cuwheel.ops.register`` explains the parameters."""
    dtype = None if result is None else dtype_name(result)
    blocks = (definitions,) if isinstance(definitions, str) else tuple(definitions)
    if not name.isidentifier() or name.startswith("_"):
        raise FusionError(
            f"{name!r} cannot name an operation", "use a Python name with no _ at its start"
        )
    if derivative is not None and not callable(derivative):
        raise FusionError(
            f"the derivative of {name}() is {derivative!r}, not a function",
            "write it with cuwheel.ops, as in derivative=lambda x: ops.cos(x)",
        )
    by_kind = {"bool": boolean, "int": integer, "float": cuda}
    expressions = {kind: text for kind, text in by_kind.items() if text}
    used = set()
    for placeholder in PLACEHOLDER.findall(" ".join(expressions.values())):
        if placeholder != "T":
            used.add(int(placeholder))
    if not used or len(used) != max(used) + 1:
        raise FusionError(
            f"the CUDA of {name}() must use each of its operands, numbered from {{0}}",
            'for example: "{0} / (1 + fabs({1}))"',
        )
    operation = Operation(name, len(used), expressions, dtype, commutative, blocks, derivative)
    registry[name] = operation
    return operation


@contextmanager
def own_operations() -> Iterator[None]:
    """Undo, at the end of the block, whatever it registered."""
    operations = dict(registry)
    modules = set(sys.modules)
    try:
        yield
    finally:
        registry.clear()
        registry.update(operations)
        _forget_imports(sys.modules.keys() - modules)


def _forget_imports(names: Set[str]) -> None:
    """Have these modules run again at their next import, since they may register operations."""
    lasting = {"cuwheel", *sys.stdlib_module_names}
    # A package with compiled modules, such as NumPy, cannot be loaded twice.
    for name, module in list(sys.modules.items()):
        spec = vars(module).get("__spec__") if hasattr(module, "__dict__") else None
        if isinstance(getattr(spec, "loader", None), ExtensionFileLoader):
            lasting.add(name.partition(".")[0])
    for name in names:
        if name.partition(".")[0] not in lasting:
            del sys.modules[name]
