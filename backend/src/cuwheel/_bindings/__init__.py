"""The binding table. Each subclass of ``Binding`` is one row, so a new one is one file here."""

import functools
import importlib
import pkgutil
from collections.abc import Iterable, Iterator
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
    return sorted(_rows_below(Binding), key=lambda row: (-row.precedence, row.name))


def _rows_below(base: type[Binding]) -> Iterator[type[Binding]]:
    for row in base.__subclasses__():
        if row.__module__.startswith("cuwheel.") and row.is_row:
            yield row
        yield from _rows_below(row)  # A row may extend another.


def binding_of(file: Path) -> type[Binding] | None:
    """Return the row to which the source rule gives this file, if it is a module."""
    ending = file.name.removeprefix(file.name.partition(".")[0])
    for row in all_bindings():
        if ending in row.endings and row.recognises(file):
            return row
    return None


def translator_of(file: Path) -> type[Binding] | None:
    """Return the row in whose own language a file is written, whatever its name."""
    for row in all_bindings():
        if row.translates(file):
            return row
    return None


def binding_seen_in(code: SourceCode) -> tuple[type[Binding], Path] | None:
    """Return the row that a module's C, C++ or CUDA code shows, and the source that defines it."""
    for file in code.files:
        for row in all_bindings():
            if row.macro and row.macro.search(code.text(file)):
                return row, file
    names = code.included_names()
    for row in all_bindings():
        if _has_header_of(row, names):
            return row, code.files[0]
    return None


def always_binds(code: SourceCode) -> bool:
    """Whether the sources use a row's macro or header whatever is defined."""
    text = code.unconditional_text()
    names = cpp.names_included_in(text)
    for row in all_bindings():
        if (row.macro and row.macro.search(text)) or _has_header_of(row, names):
            return True
    return False


def _has_header_of(row: type[Binding], included: Iterable[str]) -> bool:
    return row.header is not None and any(row.header.match(name) for name in included)
