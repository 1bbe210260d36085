"""Decide how a module is bound: by its table, by its sources' endings, or by their code."""

import re
from dataclasses import replace
from pathlib import Path

from cuwheel._bindings import all_bindings, always_binds, binding_seen_in, translator_of
from cuwheel._bindings.binding import Binding, Module
from cuwheel._bindings.c_api import CApi
from cuwheel._bindings.kernels import Kernels
from cuwheel._bindings.placeholders import as_written, has_placeholder
from cuwheel._scan.sources import Locate
from cuwheel._settings.model import Settings
from cuwheel._settings.tables import nearest, spelled
from cuwheel.errors import ProjectError

_ENTRY_POINT = re.compile(r"PyInit_|PyModExport_|PyMODINIT_FUNC")


def with_binding(module: Module, locate: Locate, settings: Settings) -> Module | None:
    """Return the module with its binding and its own file, or None if nothing shows a binding."""
    chosen = _row_named(module) if module.table.binding else None
    translated = [file for file in module.files if translator_of(file)]
    if translated:
        return _translated(module, translated, chosen)
    if chosen and _has_own_language(chosen):
        raise ProjectError(
            f"{module.key}.binding: none of its sources is a {chosen.endings[0]} file",
            "add that to `sources`, or remove `binding`",
        )
    if chosen:
        return replace(module, binding=chosen)
    code = module.code(locate, settings)
    options = module.options_with(settings)
    for row in all_bindings():
        if row.claims(module, code, options):
            return replace(module, binding=row)
    is_all_cuda = all(file.suffix == ".cu" for file in module.files)
    # A file of kernels may keep a binding under an #if, for another kind of build.
    if module.by_rule and is_all_cuda and not always_binds(code):
        return replace(module, binding=Kernels)
    seen = binding_seen_in(code)
    if seen is not None:
        row, file = seen
        if row is CApi and module.by_rule and not is_all_cuda and not code.mentions(_ENTRY_POINT):
            return module  # A header that is not the project's may bring pybind11 in.
        if not module.by_rule:
            module = _defined_in(module, file)
        return replace(module, binding=row)
    if module.by_rule:
        return module
    if any(has_placeholder(file) for file in module.files):
        return replace(module, binding=CApi)  # Until the build has those files to look at.
    if is_all_cuda and any("__global__" in code.text(file) for file in code.files):
        return replace(module, binding=Kernels)
    return None


def no_binding_error(module: Module, guess: str | None = None) -> ProjectError:
    """Return the error for a table whose sources define no module. ``guess`` is a likelier name."""
    message = f"{module.key}: no such module, and its sources define none"
    if guess:
        return ProjectError(message, f"did you mean {guess}?")
    return ProjectError(
        message,
        "list its .pyx, or the file with PYBIND11_MODULE, NB_MODULE or PyInit_; set `binding` "
        "if a macro hides that; a library for ctypes goes under [tool.cuwheel.shared-libraries]",
    )


def _has_own_language(row: type[Binding]) -> bool:
    """Whether a row's modules are defined in a file that it translates, such as a ``.pyx``."""
    return bool(row.endings) and row.translates(Path(f"any{row.endings[0]}"))


def _row_named(module: Module) -> type[Binding]:
    rows = {row.name: row for row in all_bindings()}
    name = spelled(module.table.binding or "")
    if name not in rows:
        guess = nearest(name, rows)
        raise ProjectError(
            f"{module.key}.binding: {module.table.binding!r} is not a binding",
            f"did you mean {guess}?" if guess else f"give one of {', '.join(sorted(rows))}",
        )
    return rows[name]


def _translated(module: Module, files: list[Path], chosen: type[Binding] | None) -> Module:
    """Return the module of a file in a binding's own language."""
    own = module.file if module.by_rule else files[0]
    for other in files:
        if other != own:
            raise ProjectError(
                f"{module.key}.sources: {as_written(own)} and {as_written(other)} would both be "
                f"the module {module.name}",
                "give each a table of its own",
            )
    row = translator_of(own) or module.binding
    if chosen not in (None, row):
        raise ProjectError(
            f"{module.key}.binding: {as_written(own)} is for {row.name}", "remove `binding`"
        )
    return replace(_defined_in(module, own), binding=row)


def _defined_in(module: Module, file: Path) -> Module:
    others = tuple(each for each in module.files if each != file)
    return replace(module, file=file, sources=others)
