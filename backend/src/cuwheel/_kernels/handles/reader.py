"""Read kernels and variables from the debug information that nvcc writes into PTX."""

import inspect
import io
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator
from typing import Any

from elftools.dwarf.die import DIE
from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

from cuwheel._kernels.core import WORK_DIR
from cuwheel._kernels.handles import ptx
from cuwheel._kernels.handles.dwarf_types import (
    TypeReader,
    is_const,
    name_of,
    number_of,
    unescape,
)
from cuwheel._kernels.handles.effects import with_effects
from cuwheel._kernels.handles.signature import Parameter, Signature, Variable
from cuwheel.errors import CompileError

# Private symbols hold hashes that may differ between two compilations of one file.
_PRIVATE_PREFIX = re.compile(r"^__nv_static_(\d+)_")
_FILE_HASH = re.compile(r"(_GLOBAL__N__|_INTERNAL_)[0-9a-f]{8}(_\d+_\w*?_cu_)[0-9a-f]{8}")
_NAME_LENGTH = re.compile(r"L?(\d+)")


def read_images(units: Iterable[tuple[str, str, str]], subject: str) -> dict[str, list[Signature]]:
    """Return the kernels of each image (fatbin), by its name.

    A unit is its image's name, its debug PTX and its built PTX.
    """
    images: dict[str, list[Signature]] = {}
    seen = set()
    code = {(image, debug, built): ptx.bodies(built) for image, debug, built in units}
    # With relocatable code, a kernel may call another file's functions.
    anywhere: dict[str, str] = {}
    for bodies in code.values():
        anywhere.update(bodies)
    for (image, debug_ptx, built_ptx), bodies in code.items():
        for signature in read_signatures(debug_ptx, built_ptx):
            # A kernel from a header is compiled once for each file that includes it.
            definition = str(signature), signature.file, signature.line
            if definition not in seen:
                seen.add(definition)
                kernel = with_effects(signature, ChainMap(bodies, anywhere))
                images.setdefault(image, []).append(kernel)
    if not images:
        raise CompileError(
            f"{subject} defines no __global__ function",
            "a template counts once it is instantiated: template __global__ void f<float>(float*);",
        )
    return images


def read_signatures(debug_ptx: str, built_ptx: str) -> list[Signature]:
    """Return the kernels of ``built_ptx``, as the output of ``signature_target`` describes them."""
    entries = ptx.entries(built_ptx)
    files = ptx.files(debug_ptx)
    symbols = {_without_hashes(symbol): symbol for symbol in entries}
    types = TypeReader(files)
    found: dict[str, Signature] = {}
    for function in _dwarf_entries(debug_ptx, "DW_TAG_subprogram"):
        mangled = name_of(function, "DW_AT_MIPS_linkage_name") or name_of(function)
        linkage_name = _without_hashes(mangled)
        symbol = symbols.get(linkage_name)
        if not symbol:
            continue
        parameters = []
        for child in function.iter_children():
            if child.tag == "DW_TAG_formal_parameter":
                parameters.append(Parameter(unescape(name_of(child)), types.type_of(child)))
        name = unescape(name_of(function))
        file = files.get(number_of(function, "DW_AT_decl_file"), "")
        line = number_of(function, "DW_AT_decl_line")
        scope = _scope_and_name(linkage_name)[:-1]
        found[symbol] = Signature(symbol, name, scope, tuple(parameters), file, line)

    # The driver copies by the built code's sizes, so a difference would corrupt the arguments.
    for symbol, sizes in entries.items():
        if symbol not in found or [each.type.size for each in found[symbol].parameters] != sizes:
            raise CompileError(
                f"nvcc's debug information does not match the kernel {found.get(symbol, symbol)}",
                "A kernel and its parameters must be the same with and without __CUDACC_DEBUG__.",
            )
    return [kernel for kernel in found.values() if not _is_the_toolkits(kernel)]


def _is_the_toolkits(kernel: Signature) -> bool:
    """Return whether a kernel is not the user's: merely including CUB instantiates one."""
    # The file does not tell if the toolkit's headers lie in a system folder, such as /usr/include.
    return f"{WORK_DIR}/cuda" in kernel.file or kernel.scope[:1] == ("cub",)


def read_variables(debug_ptx: str, built_ptx: str, source: str) -> list[Variable]:
    """Return the variables of one source that the host may change."""
    symbols = {_without_hashes(symbol): symbol for symbol in ptx.variables(built_ptx)}
    if not symbols:
        return []
    files = ptx.files(debug_ptx)
    types = TypeReader(files)
    found = []
    for entry in _dwarf_entries(debug_ptx, "DW_TAG_variable"):
        mangled = _without_hashes(name_of(entry, "DW_AT_MIPS_linkage_name"))
        is_own = f"{WORK_DIR}/cuda" not in files.get(number_of(entry, "DW_AT_decl_file"), "")
        if mangled not in symbols or not is_own:
            continue
        if is_const(entry):  # The compiler copies its value into the code.
            continue
        if mangled.startswith("_ZZ"):  # a static variable inside a function
            continue
        *scope, name = _scope_and_name(mangled)
        scope = [each for each in scope if not each.startswith("_INTERNAL_")]
        symbol = symbols.pop(mangled)
        found.append(Variable(symbol, name, tuple(scope), types.type_of(entry), source))
    return found


def _dwarf_entries(debug_ptx: str, tag: str) -> Iterator[DIE]:
    """Yield the PTX's DWARF entries of one kind."""
    # DWARFInfo requires an argument for each section, and each release of pyelftools adds some.
    sections: dict[str, Any] = dict.fromkeys(inspect.signature(DWARFInfo).parameters)
    for name in ("debug_info", "debug_abbrev"):
        data = ptx.section(debug_ptx, f".{name}")
        sections[f"{name}_sec"] = DebugSectionDescriptor(io.BytesIO(data), name, 0, len(data), 0)
    sections["config"] = DwarfConfig(little_endian=True, machine_arch="", default_address_size=8)
    for unit in DWARFInfo(**sections).iter_CUs():
        for entry in unit.iter_DIEs():
            if entry.tag == tag:
                yield entry


def _without_hashes(symbol: str) -> str:
    """Return a symbol without the parts that differ between two compilations."""
    prefix = _PRIVATE_PREFIX.match(symbol)
    if prefix:
        # The number is the length of the file's id, which follows with one more underscore.
        id_length = int(prefix[1])
        symbol = symbol[prefix.end() + id_length + 1 :]
    return _FILE_HASH.sub(r"\g<1>00000000\g<2>00000000", symbol)


def _scope_and_name(symbol: str) -> tuple[str, ...]:
    """Return a symbol's namespaces and name: ``_ZN4math5scaleEPf`` gives math and scale."""
    if not symbol.startswith("_Z"):
        return (unescape(symbol),)
    is_nested = symbol.startswith("_ZN")
    names = []
    length = _NAME_LENGTH.match(symbol, len("_ZN" if is_nested else "_Z"))
    while length:
        end = length.end() + int(length[1])
        name = unescape(symbol[length.end() : end])
        if not name.startswith("_GLOBAL__N_"):  # an unnamed namespace
            names.append(name)
        if not is_nested:
            break  # Its parameters' types follow.
        length = _NAME_LENGTH.match(symbol, end)
    return tuple(names) or (symbol,)
