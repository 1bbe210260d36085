"""Let a new gcc's binaries run on an old system's ``libstdc++.so.6``.

They link the old library first, and take only what it lacks from the new ``libstdc++.a``.
"""

import io
import struct
from collections.abc import Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerSymSection
from elftools.elf.sections import SymbolTableSection

# Elf64_Sym: the name, binding and type, visibility, section, value and size.
_SYMBOL = struct.Struct("<IBBHQQ")
_LOCAL, _GLOBAL = 0, 1
_ENTROPY = "_ZNKSt13random_device13_M_getentropyEv"
ENTROPY_SOURCE = f"""\
#define _GNU_SOURCE
#include <dlfcn.h>
double {_ENTROPY}(const void *device) {{
  void *runtime = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
  double (*real)(const void *) = runtime ? dlvsym(runtime, "{_ENTROPY}", "GLIBCXX_3.4.25") : 0;
  return real ? real(device) : 0;
}}
"""
"""``std::random_device::entropy()``, the old library's one symbol that manylinux_2_28 may lack.

Only the runtime that has made the device knows its layout. One without the function says 0.
"""
_HIDDEN_VERSION = 0x8000
_ARCHIVE_START = len(b"!<arch>\n")
_MEMBER_HEADER = 60


def defer_to_shared(archive: Path, shared: Path) -> None:
    """Turn the archive's definitions of all that the shared library exports into references.

    The linker takes whole objects. One that it takes for a new function would otherwise bring a
    second ``std::cout``, or second ids of the locale's facets, with which ``std::regex`` throws
    ``bad_cast``. The archive needs a new index afterwards.
    """
    exported = _exported_names(shared)
    content = bytearray(archive.read_bytes())
    for start, size in _members(content):
        if content[start : start + 4] != b"\x7fELF":
            continue
        table = ELFFile(io.BytesIO(content[start : start + size])).get_section_by_name(".symtab")
        if not isinstance(table, SymbolTableSection):
            continue
        for index, symbol in enumerate(table.iter_symbols()):
            offset = start + table["sh_offset"] + index * _SYMBOL.size
            name, info, _, section, _, _ = _SYMBOL.unpack_from(content, offset)
            binding, kind = info >> 4, info & 0xF
            if section and binding != _LOCAL and symbol.name in exported:
                # A symbol of section 0 is undefined.
                _SYMBOL.pack_into(content, offset, name, _GLOBAL << 4 | kind, 0, 0, 0, 0)
    archive.write_bytes(content)


def hide_entropy(library: Path) -> None:
    """Keep new links from asking the old library for the one symbol of ``GLIBCXX_3.4.25``."""
    content = bytearray(library.read_bytes())
    elf = ELFFile(io.BytesIO(content))
    symbols = elf.get_section_by_name(".dynsym")
    versions = elf.get_section_by_name(".gnu.version")
    assert isinstance(symbols, SymbolTableSection)
    assert versions is not None
    for index, symbol in enumerate(symbols.iter_symbols()):
        if symbol.name == _ENTROPY:
            offset = versions["sh_offset"] + 2 * index
            (version,) = struct.unpack_from("<H", content, offset)
            struct.pack_into("<H", content, offset, version | _HIDDEN_VERSION)
    library.write_bytes(content)


def _exported_names(library: Path) -> set[str]:
    """List the symbols that a new link can take from a library."""
    with library.open("rb") as stream:
        elf = ELFFile(stream)
        symbols = elf.get_section_by_name(".dynsym")
        versions = elf.get_section_by_name(".gnu.version")
        assert isinstance(symbols, SymbolTableSection)
        assert isinstance(versions, GNUVerSymSection)
        numbers = struct.unpack(f"<{symbols.num_symbols()}H", versions.data())
        names = set()
        for symbol, version in zip(symbols.iter_symbols(), numbers, strict=True):
            if symbol["st_shndx"] != "SHN_UNDEF" and not version & _HIDDEN_VERSION:
                names.add(symbol.name)
        return names


def _members(archive: bytearray) -> Iterator[tuple[int, int]]:
    """Yield where each member of an ``ar`` archive starts, and its size."""
    header = _ARCHIVE_START
    while header < len(archive):
        size = int(archive[header + 48 : header + 58])  # Ten bytes, as a decimal number.
        yield header + _MEMBER_HEADER, size
        header += _MEMBER_HEADER + size + size % 2  # Members are padded to an even length.
