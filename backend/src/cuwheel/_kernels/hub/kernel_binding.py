"""Operators made from bare ``__global__`` functions. Each also takes a grid and a block."""

from collections.abc import Mapping, Sequence
from string import Template

from cuwheel._kernels.handles import accepted, naming
from cuwheel._kernels.handles.signature import Pointer, Scalar, Signature, Type
from cuwheel._kernels.hub.names import schema_names
from cuwheel._kernels.hub.schema import Registration, Schema, SchemaArgument, next_alias
from cuwheel._kernels.hub.stable_library import shipped, stable_library
from cuwheel.errors import CompileError

_GEOMETRY = (
    SchemaArgument("grid", "int[]"),
    SchemaArgument("block", "int[]"),
    SchemaArgument("shared_bytes", "int", default="0"),
)
_CXX_TYPES = {
    "Tensor": "Tensor",
    "bool": "bool",
    "float": "double",
    "int": "int64_t",
    "int[]": "std::vector<int64_t>",
}
_FLOATS = {
    "bfloat16": "c10::BFloat16",
    "float16": "c10::Half",
    "float32": "float",
    "float64": "double",
}
_SCALAR_TYPES = {
    "bfloat16": "BFloat16",
    "bool": "Bool",
    "complex64": "ComplexFloat",
    "complex128": "ComplexDouble",
    "float16": "Half",
    "float32": "Float",
    "float64": "Double",
    "int8": "Char",
    "int16": "Short",
    "int32": "Int",
    "int64": "Long",
    "uint8": "Byte",
    "uint16": "UInt16",
    "uint32": "UInt32",
    "uint64": "UInt64",
    "float8_e4m3fn": "Float8_e4m3fn",
    "float8_e4m3fnuz": "Float8_e4m3fnuz",
    "float8_e5m2": "Float8_e5m2",
    "float8_e5m2fnuz": "Float8_e5m2fnuz",
    "float8_e8m0fnu": "Float8_e8m0fnu",
}

_SOURCE = Template("""\
#include <torch/csrc/stable/library.h>

#include "launch.h"
#include "registration.h"
#include "stable_writes.h"
#include "torch_binding.h"

namespace {

$wrappers

}  // namespace

$library
REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
""")


def kernel_binding(kernels: Mapping[str, Sequence[Signature]]) -> Registration:
    """Return an operator for each kernel, and the C++ that registers them.

    ``kernels`` are by the source that defines them.
    """
    sources: list[str] = []
    signatures: list[Signature] = []
    for source, found in kernels.items():
        sources += [source] * len(found)
        signatures += found
    names = schema_names(naming.handle_names(signatures))

    operators, wrappers, declarations = [], [], []
    endings = dict.fromkeys(kernels, "\n// How torch-ext/torch_binding.cpp finds the kernels.\n")
    for name, source, kernel in zip(names, sources, signatures, strict=True):
        operator = _operator(name, kernel)
        operators.append(operator)
        wrappers.append(_wrapper(operator, kernel))
        declarations.append(f'extern "C" const void* address_of_{name}();\n')
        in_source = [each.qualified_name for each in kernels[source]]
        overloaded = in_source.count(kernel.qualified_name) > 1
        endings[source] += _address_function(name, kernel, overloaded)
    files = {
        "torch_binding.cpp": _SOURCE.substitute(
            wrappers="\n\n".join(wrappers),
            library=stable_library(operators, operators),
        ),
        "torch_binding.h": "#pragma once\n\n" + "".join(declarations),
        **shipped("launch.h", "stable_writes.h"),
    }
    return Registration(operators, files, endings, stable_abi=True)


def _operator(name: str, kernel: Signature) -> Schema:
    """Return a kernel's schema, or raise if it can have none."""
    taken = ("launch", "Launch", "Tensor", "note_write", *(each.name for each in _GEOMETRY))
    names = schema_names(naming.parameter_names(kernel), taken)
    arguments: list[SchemaArgument] = []
    for parameter, declared in zip(names, kernel.parameters, strict=True):
        kind = declared.type
        schema_type = _schema_type(kind)
        if schema_type is None:
            raise CompileError(
                f"{kernel.qualified_name} has no operator schema: its parameter `{parameter}` is "
                f"a {kind.spelling}",
                "an exported kernel takes pointers, integers, floats and bools; pass the fields "
                "one by one, or launch it from a host function that takes at::Tensor",
            )
        writes = isinstance(kind, Pointer) and not kind.const
        alias = next_alias(arguments) if writes else ""
        arguments.append(SchemaArgument(parameter, schema_type, alias))
    return Schema(name, [*arguments, *_GEOMETRY], ())


def _schema_type(kind: Type) -> str | None:
    """Return a schema's name for a parameter's type, or None if it has none."""
    if isinstance(kind, Pointer):
        return "Tensor"
    if not isinstance(kind, Scalar):
        return None
    if kind.dtype in _FLOATS:
        return "float"
    if kind.dtype == "bool":
        return "bool"
    return "int" if "int" in kind.dtype else None


def _address_function(name: str, kernel: Signature, overloaded: bool) -> str:
    """Return the C++ function that gives a kernel's address, to append to its source."""
    opening = f'extern "C" const void* address_of_{name}() {{ return (const void*)'
    if not overloaded:
        return f"{opening}::{kernel.qualified_name}; }}\n"
    # The types are spelled as their author did, so they are looked up in the kernel's namespace.
    types = ", ".join(each.type.spelling for each in kernel.parameters)
    text = f"{opening}static_cast<void (*)({types})>({kernel.name}); }}\n"
    return f"namespace {'::'.join(kernel.scope)} {{\n{text}}}\n" if kernel.scope else text


def _wrapper(operator: Schema, kernel: Signature) -> str:
    """Return the C++ function that the dispatcher calls, and that launches the kernel."""
    parameters = ", ".join(f"{_CXX_TYPES[each.type]} {each.name}" for each in operator.arguments)
    lines = [f"void op_{operator.name}({parameters}) {{", f'    Launch launch("{operator.name}");']
    # The operator's last arguments, such as the grid, are not the kernel's.
    for argument, parameter in zip(operator.arguments, kernel.parameters, strict=False):
        lines.append(f"    launch.{_add_argument_call(argument.name, parameter.type)};")
    for position, argument in enumerate(operator.arguments):
        if argument.alias and (position, 0) not in kernel.only_read:
            lines.append(f"    note_write({argument.name});")
    start = "Start::cooperative" if kernel.syncs_grid else "Start::plain"
    lines.append(
        f"    launch.run(address_of_{operator.name}(), grid, block, shared_bytes, {start});"
    )
    return "\n".join([*lines, "}"])


def _add_argument_call(name: str, kind: Type) -> str:
    """Return the call of ``Launch`` (in launch.h) that checks and adds one argument."""
    if isinstance(kind, Pointer):
        dtypes = accepted.dtypes(kind)
        listed = ", ".join(f"ScalarType::{_SCALAR_TYPES[dtype]}" for dtype in dtypes)
        expected = " or ".join(dtypes)
        alignment = accepted.alignment(kind)
        return f'add_tensor("{name}", {name}, {{{listed}}}, "{expected}", {alignment})'
    assert isinstance(kind, Scalar)
    if "int" in kind.dtype:
        return f'add_integer<{kind.dtype}_t>("{name}", {name})'
    return f"add(static_cast<{_FLOATS.get(kind.dtype, 'bool')}>({name}))"
