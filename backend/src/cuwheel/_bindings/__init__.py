"""The binding table. Each subclass of ``Binding`` in this package is one row."""

import functools
import importlib
import pkgutil
from pathlib import Path

from cuwheel._bindings.binding import Binding
from cuwheel._scan import cpp
from cuwheel._scan.sources import SourceCode


@functools.cache
def all_bindings() -> list[type[Binding]]:
    """List the rows, the one of the highest ``precedence`` first."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    # PyTorch's row lies with the rest of PyTorch's support.
    importlib.import_module("cuwheel._torch.extension")
    rows = Binding.__subclasses__()
    for row in rows:  # The list grows on the way, so that a row may extend another.
        rows += row.__subclasses__()
    own = [row for row in rows if row.__module__.startswith("cuwheel.") and row.is_row]
    return sorted(own, key=lambda row: (-row.precedence, row.name))


def binding_of(file: Path) -> type[Binding] | None:
    """Return the row to which the source rule gives this file, if it is a module."""
    ending = file.name.removeprefix(file.name.partition(".")[0])
    for row in all_bindings():
        if ending in row.endings and row.recognises(file):
            return row
    return None


def translator_of(file: Path) -> type[Binding] | None:
    """Return the row in whose own language a file is written, whatever its name."""
    return next((row for row in all_bindings() if row.translates(file)), None)


def binding_seen_in(code: SourceCode) -> tuple[type[Binding], Path] | None:
    """Return the row that a module's C, C++ or CUDA code shows, and the source that defines it."""
    for file in code.files:
        for row in all_bindings():
            if row.macro and row.macro.search(code.text(file)):
                return row, file
    names = code.included_names()
    for row in all_bindings():
        if row.header and any(map(row.header.match, names)):
            return row, code.files[0]
    return None


def always_binds(code: SourceCode) -> bool:
    """Whether the sources use a row's macro or header whatever is defined."""
    text = code.unconditional_text()
    names = cpp.names_included_in(text)
    return any(
        (row.macro and row.macro.search(text)) or (row.header and any(map(row.header.match, names)))
        for row in all_bindings()
    )
