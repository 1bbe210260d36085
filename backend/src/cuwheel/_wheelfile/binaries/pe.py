"""Read which DLLs a binary for Windows loads, and what a DLL exports."""

import struct

from cuwheel._wheelfile.binaries.elf import Linkage, ReadAt

PE_MAGIC = b"MZ"
_PE32_PLUS = 0x20B
_LONGEST_NAME = 4096
_DESCRIPTOR_SIZE = 20
_MOST_IMPORTS = 4096


def read_dll_linkage(read_at: ReadAt) -> Linkage | None:
    """Return the DLLs that a binary needs, or None if it is no 64-bit binary for Windows."""
    try:
        image = _Image(read_at)
        names = []
        if image.imports:
            # IMAGE_IMPORT_DESCRIPTORs, up to an empty one. Each has the address of a DLL's name.
            for index in range(_MOST_IMPORTS):
                (name,) = image.unpack("<12xI", image.imports + index * _DESCRIPTOR_SIZE)
                if not name:
                    break
                names.append(name)
        # In the file's order, because going back in a compressed stream means starting again.
        needed = tuple(image.text_at(name) for name in sorted(names))
    except (struct.error, ValueError):
        return None
    return Linkage(needed, run_path=(), inherited=True, soname="")


def exported_names(read_at: ReadAt) -> list[str]:
    """List the names that a DLL exports."""
    image = _Image(read_at)
    count, table = image.unpack("<24xI4xI", image.exports)  # Of IMAGE_EXPORT_DIRECTORY.
    return [image.text_at(name) for name in image.unpack(f"<{count}I", table)]


class _Image:
    """A PE file, read by the addresses that its parts have once it is loaded."""

    def __init__(self, read_at: ReadAt) -> None:
        self._read_at = read_at
        (start,) = struct.unpack("<I", read_at(0x3C, 4))
        # The signature, the COFF header, and the optional header up to its second directory.
        signature, count, size, kind, self.exports, self.imports = struct.unpack(
            "<4s2xH12xH2xH110xI4xI", read_at(start, 148)
        )
        if signature != b"PE\0\0" or kind != _PE32_PLUS:
            raise ValueError("not a 64-bit PE file")
        # Each section's address, and its size and offset in the file.
        table = read_at(start + 24 + size, 40 * count)
        self._sections = list(struct.iter_unpack("<12xIII16x", table))

    def unpack(self, layout: str, address: int) -> tuple[int, ...]:
        """Read the numbers at an address."""
        return struct.unpack(layout, self._read(address, struct.calcsize(layout)))

    def text_at(self, address: int) -> str:
        """Read the NUL-terminated string at an address."""
        return self._read(address, _LONGEST_NAME).partition(b"\0")[0].decode("latin-1")

    def _read(self, address: int, length: int) -> bytes:
        for start, size, offset in self._sections:
            if 0 <= address - start < size:
                return self._read_at(offset + address - start, length)
        raise ValueError("an address outside every section")
