"""Operators made from host functions that take and return tensors."""

import re
from collections.abc import Sequence
from string import Template

from cuwheel._kernels.core import warn
from cuwheel._kernels.handles.naming import parameter_names
from cuwheel._kernels.hub.names import schema_names
from cuwheel._kernels.hub.schema import Registration, Schema, SchemaArgument, next_alias
from cuwheel._kernels.hub.stable_library import shipped, stable_library
from cuwheel._kernels.pytorch.binding_code import declarations
from cuwheel._kernels.pytorch.functions import UNREAD_SCHEMA, HostFunction, by_python_name
from cuwheel._kernels.pytorch.host_types import STABLE_LIST, HostType
from cuwheel._kernels.pytorch.operator_schema import SCHEMA_TYPES
from cuwheel.errors import CompileError

_LIST_ITEM_TYPES = ("at::Tensor", "torch::stable::Tensor", "double", "int64_t")
_NOT_STABLE = re.compile(r"\bat::(?!ScalarType\b)\w+")
_EXPECTED = (
    "an operator takes Tensor, at::Scalar, ScalarType, Device, bool, integers, float, "
    "double, std::string, an optional one of these, or a list of Tensor, int64_t or double, "
    "and may return a tuple; make the function static if it is only a helper"
)

_ATEN_HEADER = "#pragma once\n\n#include <ATen/core/Tensor.h>\n\n"
_STABLE_HEADER = """\
#pragma once

#include <torch/csrc/stable/device.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

"""
_ATEN_OPENING = """\
#include <torch/library.h>

#include "registration.h"
#include "torch_binding.h"

#define CHECK_RANGE TORCH_CHECK_VALUE

// Tells autograd that an operator writes to a tensor, which the dispatcher does not do.
static inline void note_write(const at::Tensor& tensor) {
    if (tensor.defined() && !tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
}

static inline void note_write(at::TensorList tensors) {
    for (const at::Tensor& tensor : tensors) note_write(tensor);
}
"""
_STABLE_OPENING = """\
#include <torch/csrc/stable/library.h>

#include "registration.h"
#include "stable_writes.h"
#include "torch_binding.h"

#define CHECK_RANGE STD_TORCH_CHECK
"""
_SOURCE = Template("""\
$opening
template <class T>
static void note_write(const std::optional<T>& tensor) {
    if (tensor) note_write(*tensor);
}

template <class T>
static void note_write(const std::vector<T>& tensors) {
    for (const T& tensor : tensors) note_write(tensor);
}

// The dispatcher knows one kind of integer and one of float, and the functions may take others.
namespace {

template <class T>
T narrowed(const char* name, int64_t value) {
    T narrow = static_cast<T>(value);
    CHECK_RANGE(static_cast<int64_t>(narrow) == value && (narrow > 0) == (value > 0),
                "argument '", name, "' is out of range: ", value);
    return narrow;
}

$wrappers

}  // namespace

$library
REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
""")


def host_binding(functions: Sequence[HostFunction]) -> Registration:
    """Return an operator for each host function, and the C++ that registers them."""
    stable = all(each.is_stable for each in functions)
    if not stable:
        reason = "it uses the stable ABI, and other functions at::Tensor"
        for each in functions:
            if each.is_stable:
                warn(f"{each.name} is left out: {reason}")
        functions = [each for each in functions if not each.is_stable]
    names = schema_names(by_python_name(functions))
    operators, native, composite, wrappers = [], [], [], []
    for name, function in zip(names, functions, strict=True):
        operator = _operator(name, function)
        operators.append(operator)
        native.append(operator.native)
        wrappers.append(_wrapper(operator.native, function))
        if operator.returned_argument:
            composite.append(operator)
    if stable:
        opening, header = _STABLE_OPENING, _STABLE_HEADER
        library = stable_library([*native, *composite], native)
    else:
        opening, header = _ATEN_OPENING, _ATEN_HEADER
        library = _aten_library([*native, *composite], native)
    source = _SOURCE.substitute(opening=opening, wrappers="\n\n".join(wrappers), library=library)
    files = {"torch_binding.cpp": source, "torch_binding.h": header + declarations(functions)}
    if stable:
        files |= shipped("stable_writes.h")
    return Registration(operators, files, endings={}, stable_abi=stable, has_host_code=True)


def _aten_library(declared: Sequence[Schema], implemented: Sequence[Schema]) -> str:
    """Return the block that defines operators, and registers ``op_<name>`` for some."""
    lines = [f'    ops.def("{each.schema}");\n' for each in declared]
    for each in implemented:
        key = f"c10::DispatchKey::{each.dispatch_key}"
        lines.append(f'    ops.impl("{each.name}", {key}, &op_{each.name});\n')
    return f"TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) {{\n{''.join(lines)}}}\n"


def _operator(name: str, function: HostFunction) -> Schema:
    """Return a function's schema, or raise if it can have none."""
    if function.obstacle:
        raise _no_schema(function, function.obstacle)
    if function.may_hide_writes:
        raise CompileError(f"{function.name} cannot be exported: {UNREAD_SCHEMA}")
    names = schema_names(parameter_names(function.signature), ["narrowed", "note_write"])
    found = _NOT_STABLE.search(str(function))
    if function.is_stable and found:
        raise _no_schema(function, f"it mixes the stable ABI's types with {found[0]}")
    arguments: list[SchemaArgument] = []
    for position, (_, kind) in enumerate(function.parameters):
        parameter = names[position]
        schema_type = _schema_type(_widened(kind))
        if not schema_type or (kind.is_writable_reference and not kind.holds_tensor):
            raise _no_schema(function, f"its parameter `{parameter}` is a {kind}")
        writes = position in function.written
        alias = next_alias(arguments) if writes else ""
        arguments.append(SchemaArgument(parameter, schema_type, alias))
    if not function.results and not function.written:
        raise CompileError(
            f"{function} has no schema: it returns nothing, and no tensor is an output",
            "declare each output as Tensor&, or make the function static if it is a helper",
        )
    return Schema(name, arguments, _results(function, arguments))


def _results(function: HostFunction, arguments: Sequence[SchemaArgument]) -> list[SchemaArgument]:
    """Return a schema's results. A returned reference aliases the one written argument."""
    if function.returned is not None:
        return [arguments[function.returned]._replace(name="")]
    written = [each for each in arguments if each.alias]
    results = []
    for kind in function.results:
        schema_type = _schema_type(_widened(kind))
        if not schema_type or any(each.is_view for each in (kind, *kind.items)):
            raise _no_schema(function, f"it returns a {function.result}")
        alias = ""
        if kind.reference and kind.holds_tensor:
            if len(written) != 1 or written[0].type != schema_type:
                raise CompileError(
                    f"{function} has no schema: nothing tells which argument it returns",
                    "return void or a new tensor, or have exactly one Tensor& parameter",
                )
            alias = written[0].alias
        results.append(SchemaArgument("", schema_type, alias))
    return results


def _no_schema(function: HostFunction, reason: str) -> CompileError:
    return CompileError(f"{function.name} has no operator schema: {reason}", _EXPECTED)


def _widened(kind: HostType) -> HostType:
    """Return the type in which the dispatcher passes it, by value."""
    if kind.name == "std::optional":
        return HostType(kind.name, (_widened(kind.items[0]),))
    if kind.is_integer:
        return HostType("int64_t")
    if kind.name == STABLE_LIST:
        return HostType("std::vector", kind.items)
    return HostType("double" if kind.name == "float" else kind.name, kind.items)


def _schema_type(kind: HostType) -> str | None:
    """Return a schema's name for a widened type, or None if it has none."""
    item = kind.items[0].plain if kind.items else ""
    match kind.name:
        case "std::optional" if item in SCHEMA_TYPES:
            return f"{SCHEMA_TYPES[item]}?"
        case "std::vector" | "at::ArrayRef" if item in _LIST_ITEM_TYPES:
            return f"{SCHEMA_TYPES[item]}[]"
        case "std::optional" if item == "std::vector<int64_t>":
            return "int[]?"
        case "at::OptionalArrayRef" if item == "int64_t":
            return "int[]?"
    return SCHEMA_TYPES.get(kind.plain)


def _wrapper(operator: Schema, function: HostFunction) -> str:
    """Return the C++ function that the dispatcher calls, and that calls the user's."""
    parameters, passed = [], []
    for argument, (_, kind) in zip(operator.arguments, function.parameters, strict=True):
        parameters.append(f"{_widened(kind)} {argument.name}")
        passed.append(_converted_argument(argument.name, kind))
    result = "void"
    if operator.results:
        result = ", ".join(str(_widened(kind)) for kind in function.results)
    if len(operator.results) > 1:
        result = f"std::tuple<{result}>"
    call = f"{function.full_name}({', '.join(passed)})"
    if function.result.is_tuple and len(operator.results) == 1:
        call = f"std::get<0>({call})"
    if len(function.written) == 1:
        written = function.written
    elif function.marked:
        written = sorted(function.marked)
    else:  # Of several tensors that are taken by value, most are only read.
        written = function.written_references
    lines = [f"{result} op_{operator.name}({', '.join(parameters)}) {{"]
    for position in written:
        lines.append(f"    note_write({operator.arguments[position].name});")
    lines.append(f"    return {call};" if operator.results else f"    {call};")
    return "\n".join([*lines, "}"])


def _converted_argument(name: str, kind: HostType, value: str = "") -> str:
    """Return the C++ that converts an argument from its widened type to ``kind``."""
    value = value or name
    if kind.is_integer and kind.name != "int64_t":
        return f'narrowed<{kind.name}>("{name}", {value})'
    if kind.name == "float":
        return f"static_cast<float>({value})"
    if kind.name == "std::optional" and _widened(kind).plain != kind.plain:
        inner = _converted_argument(name, kind.items[0], f"*{name}")
        return f"{name} ? {kind.plain}({inner}) : std::nullopt"
    return f"std::move({value})" if kind.reference == "&&" else value
