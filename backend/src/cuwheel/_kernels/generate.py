"""Write the ``__init__.py`` of a kernel module."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from cuwheel._kernels import accepted, naming
from cuwheel._kernels.signature import Array, Pointer, Scalar, Signature, Struct, Type
from cuwheel._project.shipping import GENERATED_MARK

_HEADER = f'''\
{GENERATED_MARK}: edit the CUDA source instead.
"""CUDA kernels. Launch one as ``name[grid, block](arguments)``."""

from __future__ import annotations

import typing as _typing

from . import _runtime as _rt
'''
_LINE_LENGTH = 100


def module_text(images: Mapping[str, Sequence[Signature]], archs: str) -> str:
    """``images`` maps each fatbin's file name to its kernels; ``archs`` is for error messages."""
    kernels = [(index, each) for index, found in enumerate(images.values()) for each in found]
    names = naming.handle_names([signature for _, signature in kernels])
    types = _Types(names)
    handles = [
        _handle(name, f"_image{index}", signature, types)
        for name, (index, signature) in zip(names, kernels, strict=True)
    ]
    constants = [
        _wrapped("__all__ = [", [_quote(n) for n in ("KERNELS", "PTX", *types.names, *names)], "]"),
        "",
        *(
            f"_image{index} = _rt.Image(__file__, {_quote(file)}, {_quote(archs)})"
            for index, file in enumerate(images)
        ),
        'PTX: str = _rt.read(__file__, "kernels.ptx").decode()',
    ]
    table = _wrapped(
        "KERNELS: dict[str, _rt.Kernel[...]] = {", [f"{_quote(n)}: {n}" for n in names], "}"
    )
    blocks = [_HEADER + "\n" + "\n".join(constants), *types.definitions, *handles, table]
    return "\n\n\n".join(blocks) + "\n"


class _Types:
    """Spells types for the run time and for type checkers, and defines a class for each struct."""

    def __init__(self, handles: Sequence[str]) -> None:
        self.definitions: list[str] = []
        self.names: list[str] = []
        self._taken = {*naming.MODULE_NAMES, *handles}
        self._classes: dict[Struct, str] = {}

    def layout(self, kind: Type) -> str:
        match kind:
            case Scalar() if not kind.dtype.startswith("float8"):
                return f"_rt.scalar({_quote(kind.dtype)})"
            case Pointer():
                arguments = [_quote(dtype) for dtype in accepted.dtypes(kind)]
                if kind.const:
                    arguments.append("const=True")
                if (alignment := accepted.alignment(kind)) > 1:
                    arguments.append(f"alignment={alignment}")
                return f"_rt.pointer({', '.join(arguments)})"
            case Array():
                return f"_rt.array({self.layout(kind.item)}, {kind.length})"
            case Struct():
                return f"_layout_{self._class_of(kind)}"
        return f"_rt.raw({kind.size})"

    def annotation(self, kind: Type) -> str:
        match kind:
            case Scalar() if not kind.dtype.startswith("float8"):
                return next(name for name in ("bool", "float", "int") if name in kind.dtype)
            case Pointer():
                return "_rt.Array"
            case Array():
                return f"_rt.Items[{self.annotation(kind.item)}]"
            case Struct():
                return f"_Like_{self._class_of(kind)}"
        return "_rt.Bytes"

    def _class_of(self, struct: Struct) -> str:
        key = replace(struct, spelling="")
        if key not in self._classes:
            self._classes[key] = self._define(struct)
        return self._classes[key]

    def _define(self, struct: Struct) -> str:
        # A tuple's own methods cannot be fields, for type checkers.
        wanted = (naming.public(field.name, "field") for field in struct.fields)
        fields = naming.distinct(wanted, ("count", "index"))
        annotations = [self.annotation(field.type) for field in struct.fields]
        members = [
            f"_rt.Member({_quote(name)}, {field.offset}, {self.layout(field.type)}"
            + (f", {field.first_bit}, {field.bit_count})" if field.bit_count else ")")
            for name, field in zip(fields, struct.fields, strict=True)
        ]
        name = naming.distinct([*self._taken, naming.public(struct.name, "Struct")])[-1]
        self._taken.add(name)
        self.names.append(name)
        lines = [f"class {name}(_typing.NamedTuple):", f"    {_docstring(struct.name)}"]
        if fields:
            lines += ["", *(f"    {n}: {a}" for n, a in zip(fields, annotations, strict=True))]
        plain = f"tuple[{', '.join(annotations) or '()'}]"
        lines += [
            "\n",
            f"_Like_{name}: _typing.TypeAlias = {_quote(f'{plain} | _rt.Bytes')}",
            _wrapped(f"_layout_{name} = _rt.struct(", [str(struct.size), *members], ")"),
        ]
        self.definitions.append("\n".join(lines))
        return name


def _handle(name: str, image: str, signature: Signature, types: _Types) -> str:
    kinds = [parameter.type for parameter in signature.parameters]
    parameters = [
        f"{parameter}: {types.annotation(kind)}"
        for parameter, kind in zip(naming.parameter_names(signature), kinds, strict=True)
    ]
    layouts = [types.layout(kind) for kind in kinds]
    return "\n".join(
        [
            _wrapped(f"@{image}.kernel(", [_quote(signature.symbol), *layouts], ")"),
            _wrapped(f"def {name}(", parameters, ") -> None:"),
            f"    {_docstring(f'__global__ void {signature}')}",
        ]
    )


def _wrapped(opening: str, items: Sequence[str], closing: str) -> str:
    line = f"{opening}{', '.join(items)}{closing}"
    if len(line) <= _LINE_LENGTH:
        return line
    return "\n".join([opening, *(f"    {item}," for item in items), closing])


def _quote(text: str) -> str:
    escaped = "".join('\\"' if each == '"' else repr(each)[1:-1] for each in text)
    return f'"{escaped}"'


def _docstring(text: str) -> str:
    return f'""{_quote(text)}""'
