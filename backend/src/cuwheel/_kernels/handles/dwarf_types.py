"""Turn DWARF's type entries into the types of a signature."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from elftools.dwarf.die import DIE
from elftools.dwarf.dwarf_expr import DWARFExprParser

from cuwheel._kernels.handles.signature import (
    Array,
    Field,
    Opaque,
    Pointer,
    Scalar,
    Struct,
    Type,
)

_KINDS = {4: "float", 5: "int", 6: "int", 7: "uint", 8: "uint", 16: "uint"}  # by DW_AT_encoding
_BOOLEAN = 2

# CUDA's headers wrap these numbers in structs.
_WRAPPED_NUMBERS = {
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
    "__nv_fp8_e8m0": "float8_e8m0fnu",
}
# And PyTorch's. DWARF omits their namespace, so their file tells them from a user's own.
_TORCH_NUMBERS = {
    "BFloat16": "bfloat16",
    "Half": "float16",
    "Float8_e4m3fn": "float8_e4m3fn",
    "Float8_e4m3fnuz": "float8_e4m3fnuz",
    "Float8_e5m2": "float8_e5m2",
    "Float8_e5m2fnuz": "float8_e5m2fnuz",
    "Float8_e8m0fnu": "float8_e8m0fnu",
}
_TORCH_FOLDERS = ("/torch/headeronly/util", "/c10/util")
_ALIASES = {"DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type", "DW_TAG_restrict_type"}
_POINTERS = {
    "DW_TAG_pointer_type": "*",
    "DW_TAG_reference_type": "&",
    "DW_TAG_rvalue_reference_type": "&&",
}
_BASE_CLASS_PREFIX = "__b_"
_NAME_LENGTH = re.compile(r"\d+")


def name_of(entry: DIE, attribute: str = "DW_AT_name") -> str:
    """Return a text attribute of an entry, or "" if it has none."""
    found = entry.attributes.get(attribute)
    return str(found.value.decode()) if found else ""


def unescape(name: str) -> str:
    """Undo nvcc's spelling of letters beyond ASCII, such as ``_u00f6``."""

    def letter(escape: re.Match[str]) -> str:
        character = chr(int(escape[1], 16))
        return character if not character.isascii() and character.isalpha() else escape[0]

    return re.sub(r"_u([0-9a-f]{4})", letter, name)


class TypeReader:
    """A reader of one file's types, which reads each only once."""

    def __init__(self, files: Mapping[int, str]) -> None:
        self._files = files
        self._known: dict[tuple[int, bool], Type] = {}

    def type_of(self, entry: DIE, behind_pointer: bool = False) -> Type:
        """Return the type of a parameter or member.

        Pointers are followed only once, as a type may point to itself.
        """
        declared = follow(entry, "DW_AT_type")
        if declared is None:
            return Opaque("void", 0)
        key = declared.offset, behind_pointer
        if key not in self._known:
            self._known[key] = self._read(declared, behind_pointer)
        return self._known[key]

    def _read(self, entry: DIE, behind_pointer: bool) -> Type:
        """Convert a type's own entry."""
        name = _type_name(entry)
        size = number_of(entry, "DW_AT_byte_size")
        if entry.tag in _ALIASES:
            underlying = self.type_of(entry, behind_pointer)
            return replace(underlying, spelling=name or _qualify(entry, underlying))
        if entry.tag in _POINTERS:
            return self._pointer(entry, behind_pointer)
        match entry.tag:
            case "DW_TAG_base_type":
                return _base_type(name, size, number_of(entry, "DW_AT_encoding"))
            case "DW_TAG_enumeration_type":
                return Scalar(name, size, _enum_dtype(entry, size))
            case "DW_TAG_array_type":
                return _array(entry, self.type_of(entry, behind_pointer))
            case "DW_TAG_structure_type" | "DW_TAG_class_type":
                if name in _WRAPPED_NUMBERS:
                    return Scalar(name, size, _WRAPPED_NUMBERS[name])
                file = self._files.get(number_of(entry, "DW_AT_decl_file"), "")
                if name in _TORCH_NUMBERS and file.rpartition("/")[0].endswith(_TORCH_FOLDERS):
                    return Scalar(f"c10::{name}", size, _TORCH_NUMBERS[name])
                return Struct(name, size, name, tuple(self._fields(entry, behind_pointer)))
        return Opaque(name or "void", size)

    def _pointer(self, entry: DIE, behind_pointer: bool) -> Pointer:
        target = Opaque("void", 0) if behind_pointer else self.type_of(entry, behind_pointer=True)
        gap = "" if target.spelling.endswith("*") else " "
        spelling = f"{target.spelling}{gap}{_POINTERS[str(entry.tag)]}"
        const = is_const(entry)
        return Pointer(spelling, target if target.size else None, const)

    def _fields(self, struct: DIE, behind_pointer: bool) -> Iterator[Field]:
        """Yield a struct's fields, with those of its bases and anonymous structs."""
        for member in struct.iter_children():
            location = member.attributes.get("DW_AT_data_member_location")
            if location is None:  # static
                continue
            offset = location.value
            if not isinstance(offset, int):
                # It is an expression that adds the offset to the struct's address.
                addition = DWARFExprParser(member.cu.structs).parse_expr(offset)[0]
                offset = addition.args[0]
            name = unescape(name_of(member))
            kind = self.type_of(member, behind_pointer)
            bit_count = number_of(member, "DW_AT_bit_size")
            if bit_count:
                # DWARF 2 counts from the most significant bit of the field's storage.
                end = 8 * (offset + kind.size) - number_of(member, "DW_AT_bit_offset")
                if name:  # otherwise padding
                    byte, first_bit = divmod(end - bit_count, 8)
                    yield Field(name, byte, kind, first_bit, bit_count)
            elif isinstance(kind, Struct) and (not name or name.startswith(_BASE_CLASS_PREFIX)):
                for field in kind.fields:
                    yield replace(field, offset=offset + field.offset)
            elif kind.size:
                yield Field(name, offset, kind)


def follow(entry: DIE, attribute: str) -> DIE | None:
    """Return the entry that an attribute refers to, if it has that attribute."""
    return entry.get_DIE_from_attribute(attribute) if attribute in entry.attributes else None


def number_of(entry: DIE, attribute: str) -> int:
    """Return an integer attribute of an entry, or 0 if it has none."""
    found = entry.attributes.get(attribute)
    return int(found.value) if found else 0


def _type_name(entry: DIE) -> str:
    """Return a type's name.

    Nested enums and unnamed structs have mangled names, of which the last part is kept.
    """
    name = name_of(entry)
    if not name.startswith("_Z"):
        return unescape(name)
    if name.endswith("_E") and re.search(r"Ut\d*_E$", name):
        return "unnamed"
    last = name
    length = _NAME_LENGTH.search(name)
    while length:
        end = length.end() + int(length[0])
        last = name[length.end() : end]
        length = _NAME_LENGTH.search(name, end)
    return unescape(last)


def _qualify(entry: DIE, underlying: Type) -> str:
    """Return a type's spelling with the entry's ``const`` or ``volatile``."""
    qualifier = str(entry.tag).removeprefix("DW_TAG_").removesuffix("_type")
    if qualifier == "restrict":
        return underlying.spelling
    if underlying.spelling.endswith("*"):
        return f"{underlying.spelling}{qualifier}"
    return f"{qualifier} {underlying.spelling}"


def is_const(owner: DIE) -> bool:
    """Return whether a variable, or what a pointer points at, is const."""
    entry = follow(owner, "DW_AT_type")
    while entry is not None and (entry.tag in _ALIASES or entry.tag == "DW_TAG_array_type"):
        if entry.tag == "DW_TAG_const_type":
            return True
        entry = follow(entry, "DW_AT_type")
    return False


def _base_type(name: str, size: int, encoding: int) -> Type:
    """Return a built-in type as a scalar, or as opaque if no dtype matches it."""
    if encoding == _BOOLEAN:
        return Scalar(name, size, "bool")
    kind = _KINDS.get(encoding)
    if kind is None or (kind == "float" and size > 8):
        return Opaque(name, size)
    return Scalar(name, size, "bfloat16" if name == "__bf16" else f"{kind}{8 * size}")


def _enum_dtype(enum: DIE, size: int) -> str:
    """Guess an enum's dtype.

    nvcc omits the underlying type. It is signed, as C++ has it, unless a value needs more.
    """
    values = [number_of(each, "DW_AT_const_value") for each in enum.iter_children()]
    largest_signed = (1 << (8 * size - 1)) - 1
    has_negative = min(values, default=0) < 0
    needs_top_bit = max(values, default=0) > largest_signed
    is_unsigned = not has_negative and (size < 4 or needs_top_bit)
    return f"{'uint' if is_unsigned else 'int'}{8 * size}"


def _array(entry: DIE, item: Type) -> Type:
    """Return an array type, nested once for each further dimension."""
    element, extents = item.spelling, ""
    for axis in reversed(list(entry.iter_children())):
        length = number_of(axis, "DW_AT_count")
        if "DW_AT_upper_bound" in axis.attributes:
            length = number_of(axis, "DW_AT_upper_bound") + 1
        extents = f"[{length}]{extents}"
        item = Array(f"{element}{extents}", item.size * length, item, length)
    return item
