"""What is read from PTX: its functions, variables and source files, and its DWARF sections."""

import os
import re

_ENTRY = re.compile(r"^(?:\.(?:visible|weak)\s+)?\.entry\s+([\w$]+)\s*\(([^)]*)\)", re.MULTILINE)
_PARAMETER = re.compile(r"\.param\b[^,]*?\.[a-z](\d+)\b[^,\[]*(?:\[(\d+)\])?")
_FUNCTION = re.compile(
    r"^(?:\.(?:visible|weak)\s+)?\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)[^{;]*\{", re.MULTILINE
)
_VARIABLE = re.compile(
    r"^(?:\.(?:visible|weak)\s+)?\.(?:const|global)(?:\s+(?:\.\S+|\d+))+\s+([A-Za-z_][\w$]*)",
    re.MULTILINE,
)
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*)"', re.MULTILINE)
_DATA = re.compile(r"^\s*\.b(8|16|32|64)\s+([^\n/]+)", re.MULTILINE)


def entries(ptx: str) -> dict[str, list[int]]:
    """Return each kernel's symbol, with the sizes of its parameters in bytes."""
    sizes: dict[str, list[int]] = {}
    for symbol, declared in _ENTRY.findall(ptx):
        sizes[symbol] = []
        for bits, count in _PARAMETER.findall(declared):
            sizes[symbol].append(int(bits) // 8 * int(count or 1))
    return sizes


def bodies(ptx: str) -> dict[str, str]:
    """Return the code of each kernel and device function, by its symbol."""
    # nvcc declares every function before it defines any, so a body lasts until the next one.
    code = re.split(r"\.section\s+\.debug", ptx, maxsplit=1)[0]
    parts = _FUNCTION.split(re.sub(r"//.*", "", code))
    # The parts are the file's opening, and then each function's symbol and its body in turn.
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def variables(ptx: str) -> list[str]:
    """Return the symbols of the variables in constant and global memory."""
    return _VARIABLE.findall(ptx)


def files(ptx: str) -> dict[int, str]:
    """Return the source files, by the numbers that the debug information gives them."""
    return {int(number): os.path.normpath(path) for number, path in _FILE.findall(ptx)}


def section(ptx: str, name: str) -> bytes:
    """Assemble a data section. Labels become 0: they stand for addresses, which no type needs."""
    found = re.search(rf"\.section\s+{re.escape(name)}\s*\{{([^}}]*)\}}", ptx)
    if not found:
        return b""
    assembled = bytearray()
    for width, values in _DATA.findall(found[1]):
        bits = int(width)
        for value in values.split(","):
            number = int(value) if value.strip().lstrip("-").isdigit() else 0
            unsigned = number % (1 << bits)
            assembled += unsigned.to_bytes(bits // 8, "little")
    return bytes(assembled)
