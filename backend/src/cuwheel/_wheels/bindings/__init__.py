"""The binding table. Each module of this package defines one row, a subclass of ``Binding``."""

import functools
import importlib
import pkgutil
from pathlib import Path

from cuwheel._wheels.binding import Binding


@functools.cache
def all_bindings() -> list[type[Binding]]:
    """List the rows. Where two recognise a file, the one of higher ``precedence`` goes first."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    rows = Binding.__subclasses__()
    for row in rows:  # The list grows on the way, so that a row may extend another.
        rows += row.__subclasses__()
    return sorted(rows, key=lambda row: (-row.precedence, row.name))


def binding_of(file: Path) -> type[Binding] | None:
    """Return the binding for which this file is a module, if there is one."""
    ending = file.name.removeprefix(file.name.partition(".")[0])
    for row in all_bindings():
        if row.ending == ending and row.recognises(file):
            return row
    return None
