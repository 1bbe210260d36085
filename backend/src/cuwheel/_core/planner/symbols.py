"""Fail the build for what would otherwise fail the import.

An extension is linked with Python's own symbols left open, so the linker accepts any other
missing symbol too.
"""

import re
from collections.abc import Sequence

from cuwheel._core.engine.processes import Processes
from cuwheel._core.planner.target import Kind, Target
from cuwheel.errors import CompileError

_SUPPLIED_AT_IMPORT = re.compile(r"_?Py|__(?:[amt]san|ubsan|sanitizer)_")
_OPTING_OUT = re.compile(r"--unresolved-symbols=ignore|-z,? ?undefs")
_SHOWN = 12


def check_symbols(
    processes: Processes, target: Target, linked: Sequence[str], flags: Sequence[str]
) -> None:
    """Refuse a linked binary that would not load. ``linked`` lists the files that it links."""

    def symbols(*arguments: str) -> list[tuple[str, str]]:
        output = processes.run(["nm", "-D", "-C", *arguments])[1]
        return re.findall(r"^[0-9a-f ]{8,16} (\w) (.+)", output, re.M)

    own = symbols(target.output)
    if target.kind is Kind.EXTENSION:
        _check_entry_point(target.name, {name for kind, name in own if kind == "T"})
    # A symbol with a version was found in a library. One without may have been, too.
    unversioned = {name for kind, name in own if kind == "U" and "@" not in name}
    missing = {name for name in unversioned if not _SUPPLIED_AT_IMPORT.match(name)}
    if not missing or _OPTING_OUT.search(" ".join(flags)):
        return
    if libraries := [name for name in linked if re.search(r"\.so[.\d]*$", name)]:
        missing -= {name.partition("@")[0] for _, name in symbols("--defined-only", *libraries)}
    if missing:
        listed = "".join(f"\n  {name}" for name in sorted(missing)[:_SHOWN])
        more = f"\n  and {len(missing) - _SHOWN} more" if len(missing) > _SHOWN else ""
        raise CompileError(
            f"{target.name} would not import: nothing defines{listed}{more}",
            _remedy(missing, target.name.rpartition(".")[2].removeprefix("_")),
        )


def _check_entry_point(module_name: str, functions: set[str]) -> None:
    leaf = module_name.rpartition(".")[2]
    if leaf.isascii() and not functions & {f"PyInit_{leaf}", f"PyModExport_{leaf}"}:
        raise CompileError(
            f"{module_name} would not import: it defines no PyInit_{leaf}",
            f"the name in the source must match the file's: PYBIND11_MODULE({leaf}, m)",
        )


def _remedy(missing: set[str], stem: str) -> str:
    if any(name.startswith("__cudaRegisterLinkedBinary") for name in missing):
        return "set `rdc = true` in place of -rdc in nvcc-flags, so that the device link runs"
    if any(re.match(r"cu[A-Z]", name) for name in missing):
        return 'these belong to the CUDA driver: add "cuda" to `libraries`'
    return (
        f"put the source that defines them under _cpp/{stem}/, or add their library to "
        "`libraries`; if another library supplies them at import, add -Wl,-z,undefs to `link-flags`"
    )
