"""Fail the build for what would otherwise fail the import.

An extension is linked with Python's own symbols left open, so the linker accepts any other
missing symbol too.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from cuwheel._engine.runner import Runner
from cuwheel._planner.target import Kind, Target
from cuwheel.errors import CompileError

GPU_CODE_SYMBOL = "cuwheel_gpu_code_"
"""How the name of a fatbin starts that lies in a library of its own."""

_SUPPLIED_AT_IMPORT = re.compile(rf"_?Py|__(?:[amt]san|ubsan|sanitizer)_|{GPU_CODE_SYMBOL}")
_OPTING_OUT = re.compile(r"--unresolved-symbols=ignore|-z,? ?undefs")
_SHOWN = 12
# What PyTorch's libraries for GPUs define has one of these in its mangled name.
_PERHAPS_FOR_GPUS = re.compile(
    r"(?i:cuda|cudnn|nccl|nvshmem)|2at6native|4c10d|8autograd(?:6Gather|7Scatter)|3xpu|XPU|3hip|HIP"
)


class _Symbol(NamedTuple):
    kind: str
    """nm's letter: U for one that is needed, T for a function, and so on."""
    name: str


def needs_any(runner: Runner, binary: str, start: str) -> bool:
    """Whether a binary cannot load without a symbol whose mangled name starts like this."""
    needed = _symbols(runner, "-D", "--no-demangle", "--undefined-only", binary)
    return any(kind == "U" and re.match(start, name) for kind, name in needed)


def needs_symbol(runner: Runner, object_file: str, name: str) -> bool:
    """Whether an object leaves a symbol of C for the link to supply."""
    return _Symbol("U", name) in _symbols(runner, "--no-demangle", "--undefined-only", object_file)


def check_symbols(
    runner: Runner,
    target: Target,
    objects: Sequence[str],
    linked: Sequence[str],
    flags: Sequence[str],
) -> None:
    """Refuse a linked binary that would not load. ``linked`` lists all the files that it links."""
    own = _symbols(runner, "-D", target.output)
    if target.kind is Kind.EXTENSION:
        _check_entry_point(target, {name for kind, name in own if kind in "TW"})
    missing = set()
    for kind, name in own:
        # A symbol with a version was found in a library. One without may have been, too.
        if kind == "U" and "@" not in name and not _SUPPLIED_AT_IMPORT.match(name):
            missing.add(name)
    if not missing or _OPTING_OUT.search(" ".join(flags)):
        return
    not_in_torch: set[str] = set()
    if target.supplied_symbols:
        supplied, not_in_torch = _supplied_and_lacking(runner, target, linked)
        missing -= supplied
    libraries = [name for name in linked if re.search(r"\.so[.\d]*$", name)]
    defined = set()
    if missing and libraries:
        for symbol in _symbols(runner, "-D", "--defined-only", *libraries):
            defined.add(symbol.name.partition("@")[0])
    missing -= defined
    if not missing:
        return
    if target.torch_exports and missing <= not_in_torch:
        raise CompileError(
            f"{_heading(target)}: {target.torch_exports.torch} does not define{_listed(missing)}",
            "its headers declare more than its libraries export, and templates such as data_ptr "
            "exist only for its own types (int64_t, not long long); if another library supplies "
            "them at import, add -Wl,-z,undefs to `link-flags`",
        )
    archives = [name for name in linked if name.endswith(".a")]
    for symbol in _symbols(runner, "-g", "--defined-only", *objects, *archives):
        defined.add(symbol.name)
    raise CompileError(
        f"{_heading(target)}: nothing defines{_listed(missing)}", _remedy(missing, defined, target)
    )


def _symbols(runner: Runner, *arguments: str) -> list[_Symbol]:
    _, output = runner.run(["nm", "-C", *arguments])
    lines = re.findall(r"^[0-9a-f ]{8,16} (\w) (.+)", output, re.M)
    return [_Symbol(kind, name) for kind, name in lines]


def _supplied_and_lacking(
    runner: Runner, target: Target, linked: Sequence[str]
) -> tuple[set[str], set[str]]:
    """Return the needed names that the import may supply, and those that PyTorch surely lacks."""
    exports = target.torch_exports
    with_python = any(name.endswith("/libtorch_python.so") for name in linked)
    in_torch = exports.symbols(with_python=with_python) if exports else set()
    # Unsorted, so that the two listings are in the same order.
    listing = ("-D", "--no-sort", "--undefined-only", target.output)
    readable = _symbols(runner, *listing)
    mangled = _symbols(runner, "--no-demangle", *listing)
    supplied, lacking = set(), set()
    for (_, name), (_, raw) in zip(readable, mangled, strict=True):
        if raw in in_torch:
            supplied.add(name)
        elif re.match(target.supplied_symbols, raw):
            if exports and (exports.covers_cuda or not _PERHAPS_FOR_GPUS.search(raw)):
                lacking.add(name)
            else:
                supplied.add(name)
    return supplied, lacking


def _listed(names: set[str]) -> str:
    lines = "".join(f"\n  {name}" for name in sorted(names)[:_SHOWN])
    more = f"\n  and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return lines + more


def _heading(target: Target) -> str:
    verb = "import" if target.kind is Kind.EXTENSION else "load"
    setting = f"{target.declared_in}: " if target.declared_in else ""
    return f"{setting}{target.name} would not {verb}"


def _check_entry_point(target: Target, functions: set[str]) -> None:
    leaf = target.name.rpartition(".")[2]
    if not leaf.isascii() or functions & {f"PyInit_{leaf}", f"PyModExport_{leaf}"}:
        return
    other = min((name for name in functions if name.startswith("PyInit_")), default=None)
    if other is None:
        hint = f"a module needs a block such as PYBIND11_MODULE({leaf}, m)"
    elif other.startswith(f"PyInit_{leaf}("):
        hint = 'it has C++ linkage: declare it with PyMODINIT_FUNC or extern "C"'
    elif target.declared_in:
        hint = f"its sources define the module {other.removeprefix('PyInit_')}; rename the table"
    else:
        hint = f"it defines {other}, but the name must match the file's: PYBIND11_MODULE({leaf}, m)"
    raise CompileError(f"{_heading(target)}: it defines no PyInit_{leaf}", hint)


def _remedy(missing: set[str], defined: set[str], target: Target) -> str:
    if any(name.startswith("__cudaRegisterLinkedBinary") for name in missing):
        return "set `rdc = true` in place of -rdc in nvcc-flags, so that the device link runs"
    by_bare_name = {name.partition("(")[0]: name for name in sorted(defined)}
    for name in sorted(missing):
        twin = by_bare_name.get(name.partition("(")[0])
        if twin:
            return _mismatch(name, twin)
    if any(re.match(r"cu[A-Z]", name) for name in missing):
        return 'these belong to the CUDA driver: add "cuda" to `libraries`'
    stem = target.name.rpartition(".")[2].removeprefix("_")
    place = "into `sources`" if target.declared_in else f"under _cpp/{stem}/"
    return (
        f"put the source that defines them {place}, or add their library to "
        "`libraries`; if another library supplies them at import, add -Wl,-z,undefs to `link-flags`"
    )


def _mismatch(wanted: str, defined: str) -> str:
    """Say how a function's declaration and its definition differ. Only C++ names show types."""
    if "(" not in defined:
        return (
            f'{defined} is defined in C, and declared as C++: put extern "C" around its '
            "declaration, or start a .pyx with `# distutils: language = c`"
        )
    if "(" not in wanted:
        return f'{defined} is defined as C++, and declared as C: define it in extern "C"'
    return f"{wanted} is declared, but what is defined is {defined}"
