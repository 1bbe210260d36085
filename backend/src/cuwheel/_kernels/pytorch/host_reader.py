"""Read host functions' signatures from the host compiler's debug information.

The PTX from which kernels' signatures are read says nothing of host code.
"""

import re
from collections.abc import Collection, Iterator

from elftools.dwarf.die import DIE
from elftools.elf.elffile import ELFFile

from cuwheel._kernels.handles.dwarf_types import follow, name_of
from cuwheel._kernels.pytorch.functions import HostCode, HostFunction
from cuwheel._kernels.pytorch.host_types import parse
from cuwheel._kernels.pytorch.imported_torch import CUDA_ONLY_PREFIXES

_SUFFIXES = {
    "DW_TAG_const_type": " const",
    "DW_TAG_pointer_type": " *",
    "DW_TAG_reference_type": " &",
    "DW_TAG_rvalue_reference_type": " &&",
    "DW_TAG_restrict_type": "",
    "DW_TAG_typedef": "",
}
_LIBRARY_SYMBOLS = ("_ZN5torch7Library", "aoti_torch_library_")
_STANDARD_NAMESPACE = re.compile(r"std|__gnu_cxx")


def read_host_code(library: str, joined: str) -> HostCode:
    """Read the functions and symbols of the two files that ``debug_link_step`` made."""
    with open(library, "rb") as stream, open(joined, "rb") as other:
        file = ELFFile(stream)
        defined, undefined = _symbols(file)
        # A function is hidden if one of its types is, and the stable ABI's types all are.
        # Hidden functions are local in the library, but still global in the joined object.
        symbols, _ = _symbols(ELFFile(other))
        found: list[HostFunction] = []
        for unit in file.get_dwarf_info(relocate_dwarf_sections=False).iter_CUs():
            found += _functions(unit.get_top_DIE(), symbols)
    found = [each for each in found if each.is_stable or each.symbol in defined]
    found.sort(key=lambda function: (function.name, function.symbol))
    module_inits = [name for name in defined if name.startswith("PyInit_")]
    cuda_only = sorted(name for name in undefined if name.startswith(CUDA_ONLY_PREFIXES))
    registers = any(name.startswith(_LIBRARY_SYMBOLS) for name in undefined)
    return HostCode(found, min(module_inits, default=None), cuda_only, registers)


def _symbols(file: ELFFile) -> tuple[set[str], set[str]]:
    """Return the global symbols that a file defines, and those that it lacks."""
    defined, undefined = set(), set()
    for table in file.iter_sections("SHT_SYMTAB"):
        for symbol in table.iter_symbols():  # type: ignore[attr-defined]
            if symbol["st_shndx"] == "SHN_UNDEF":
                undefined.add(symbol.name)
            # Inline functions and templates, such as all of PyTorch's own, are weak.
            elif symbol["st_info"]["bind"] == "STB_GLOBAL":
                defined.add(symbol.name)
    return defined, undefined


def _functions(scope: DIE, symbols: Collection[str]) -> Iterator[HostFunction]:
    """Yield the functions on tensors that a scope defines and that are among ``symbols``."""
    for entry in scope.iter_children():
        if entry.tag == "DW_TAG_namespace" and not _STANDARD_NAMESPACE.fullmatch(name_of(entry)):
            yield from _functions(entry, symbols)
        elif entry.tag == "DW_TAG_subprogram" and "DW_AT_declaration" not in entry.attributes:
            # Only a definition names the parameters, and only its declaration the function.
            declaration = follow(entry, "DW_AT_specification") or entry
            symbol = name_of(declaration, "DW_AT_linkage_name") or name_of(declaration)
            if symbol not in symbols:
                continue
            function = _function(symbol, declaration, entry)
            if function:
                yield function


def _function(symbol: str, declaration: DIE, definition: DIE) -> HostFunction | None:
    """Return the host function, or None unless it is a free function on tensors."""
    parents = _parents(declaration)
    name = name_of(declaration)
    # Methods and operators have no place in a module, and nvcc's stubs are not the user's.
    if any(parent.tag != "DW_TAG_namespace" for parent in parents) or not name.isidentifier():
        return None
    if name.startswith("__device_stub_"):
        return None
    parameters = []
    for child in definition.iter_children():
        if child.tag == "DW_TAG_formal_parameter":
            kind = parse(_spelling(follow(child, "DW_AT_type")))
            parameters.append((name_of(child), kind))
    # A function that returns `auto` has its real type on the definition.
    returned = follow(definition, "DW_AT_type") or follow(declaration, "DW_AT_type")
    scope = tuple(name_of(parent) for parent in parents)
    result = parse(_spelling(returned))
    function = HostFunction(
        symbol, name, scope, tuple(parameters), result, c_linkage=symbol == name
    )
    return function if any(kind.holds_tensor for kind in function.types) else None


def _spelling(entry: DIE | None) -> str:
    """Return a type's qualified C++ name, with typedefs resolved."""
    if entry is None:
        return "void"
    if entry.tag in _SUFFIXES:
        return _spelling(follow(entry, "DW_AT_type")) + _SUFFIXES[str(entry.tag)]
    entry = follow(entry, "DW_AT_specification") or entry
    return "::".join(name_of(each) or "unnamed" for each in (*_parents(entry), entry))


def _parents(entry: DIE) -> list[DIE]:
    """Return the enclosing scopes, outermost first, without the compilation unit."""
    parent = entry.get_parent()
    if parent is None or parent.tag == "DW_TAG_compile_unit":
        return []
    return [*_parents(parent), parent]
