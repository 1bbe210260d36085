"""Operators made from host functions that take and return tensors."""

from collections.abc import Sequence
from string import Template

from cuwheel._kernel_tools.handles.naming import parameter_names
from cuwheel._kernel_tools.hub.names import schema_names
from cuwheel._kernel_tools.hub.schema import Registration, Schema, SchemaArgument, alias_for
from cuwheel._kernel_tools.pytorch.binding import declarations
from cuwheel._kernel_tools.pytorch.functions import HostFunction, by_python_name
from cuwheel._kernel_tools.pytorch.host_types import HostType
from cuwheel.errors import CompileError

_SCHEMA_TYPES = {
    "at::Device": "Device",
    "at::Scalar": "Scalar",
    "at::ScalarType": "ScalarType",
    "at::Tensor": "Tensor",
    "bool": "bool",
    "double": "float",
    "int64_t": "int",
    "std::string": "str",
    "std::string_view": "str",
}
_LIST_ITEM_TYPES = ("at::Tensor", "double", "int64_t")
_VIEW_TYPES = ("at::ArrayRef", "at::OptionalArrayRef", "std::string_view")
_EXPECTED = (
    "an operator takes at::Tensor, at::Scalar, at::ScalarType, at::Device, bool, integers, float, "
    "double, std::string, an optional one of these, or a list of at::Tensor, int64_t or double, "
    "and may return a tuple; make the function static if it is only a helper"
)

_HEADER = """\
#pragma once

#include <ATen/core/Tensor.h>

"""
_SOURCE = Template("""\
#include <torch/library.h>

#include "registration.h"
#include "torch_binding.h"

// The dispatcher knows one kind of integer and one of float, and the functions may take others.
namespace {

template <class T>
T narrowed(const char* name, int64_t value) {
    T narrow = static_cast<T>(value);
    TORCH_CHECK_VALUE(static_cast<int64_t>(narrow) == value && (narrow > 0) == (value > 0),
                      "argument '", name, "' is out of range: ", value);
    return narrow;
}

$wrappers

}  // namespace

TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) {
$registrations
}

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
""")


def host_binding(functions: Sequence[HostFunction]) -> Registration:
    """Return an operator for each host function, and the C++ that registers them."""
    names = schema_names(by_python_name(functions))
    operators = [_operator(*each) for each in zip(names, functions, strict=True)]
    registrations = (
        f'    ops.def("{each.schema}");\n'
        f'    ops.impl("{each.name}", c10::DispatchKey::{each.dispatch_key}, &op_{each.name});'
        for each in operators
    )
    source = _SOURCE.substitute(
        wrappers="\n\n".join(map(_wrapper, operators, functions)),
        registrations="\n".join(registrations),
    )
    header = _HEADER + declarations(functions)
    files = {"torch_binding.cpp": source, "torch_binding.h": header}
    return Registration(operators, files, endings={}, stable_abi=False)


def _operator(name: str, function: HostFunction) -> Schema:
    """Return a function's schema, or raise if it can have none."""
    if function.obstacle:
        raise _no_schema(function, function.obstacle)
    names = schema_names(parameter_names(function.signature), ["narrowed"])
    returns_nothing = function.result.plain == "void"
    arguments: list[SchemaArgument] = []
    for parameter, (_, kind) in zip(names, function.parameters, strict=True):
        schema_type = _schema_type(_widened(kind))
        if not schema_type or (kind.is_writable_reference and not kind.holds_tensor):
            raise _no_schema(function, f"its parameter `{parameter}` is a {kind}")
        # A function that returns nothing has its outputs among the tensors that are not const.
        by_value = not kind.const and kind.name not in _VIEW_TYPES
        is_output = kind.is_writable_reference or (returns_nothing and by_value)
        writes = kind.holds_tensor and is_output
        alias = alias_for(sum(bool(each.alias) for each in arguments)) if writes else ""
        arguments.append(SchemaArgument(parameter, schema_type, alias))
    if returns_nothing and not any(each.alias for each in arguments):
        raise CompileError(
            f"{function} has no schema: it returns nothing, and no tensor is an output",
            "declare each output as at::Tensor&, or make the function static if it is a helper",
        )
    return Schema(name, arguments, _results(function, arguments))


def _results(function: HostFunction, arguments: Sequence[SchemaArgument]) -> list[SchemaArgument]:
    """Return a schema's results. A returned reference aliases the one written argument."""
    written = [each for each in arguments if each.alias]
    results = []
    for kind in _result_types(function):
        schema_type = _schema_type(_widened(kind))
        if not schema_type or any(name in kind.plain for name in _VIEW_TYPES):
            raise _no_schema(function, f"it returns a {function.result}")
        aliases = bool(kind.reference and kind.holds_tensor)
        if aliases and [each.type for each in written] != [schema_type]:
            raise CompileError(
                f"{function} has no schema: nothing tells which argument it returns",
                "return void or a new tensor, or have exactly one at::Tensor& parameter",
            )
        results.append(SchemaArgument("", schema_type, written[0].alias if aliases else ""))
    return results


def _result_types(function: HostFunction) -> tuple[HostType, ...]:
    """Return the type of each result: none for void, and a tuple's items."""
    result = function.result
    if result.is_tuple:
        return result.items
    return () if result.plain == "void" else (result,)


def _no_schema(function: HostFunction, reason: str) -> CompileError:
    return CompileError(f"{function.name} has no operator schema: {reason}", _EXPECTED)


def _widened(kind: HostType) -> HostType:
    """Return the type in which the dispatcher passes it, by value."""
    if kind.name == "std::optional":
        return HostType(kind.name, (_widened(kind.items[0]),))
    if kind.is_integer:
        return HostType("int64_t")
    return HostType("double" if kind.name == "float" else kind.name, kind.items)


def _schema_type(kind: HostType) -> str | None:
    """Return a schema's name for a widened type, or None if it has none."""
    item = kind.items[0].plain if kind.items else ""
    match kind.name:
        case "std::optional" if item in _SCHEMA_TYPES:
            return f"{_SCHEMA_TYPES[item]}?"
        case "std::vector" | "at::ArrayRef" if item in _LIST_ITEM_TYPES:
            return f"{_SCHEMA_TYPES[item]}[]"
        case "at::OptionalArrayRef" if item == "int64_t":
            return "int[]?"
    return _SCHEMA_TYPES.get(kind.plain)


def _wrapper(operator: Schema, function: HostFunction) -> str:
    """Return the C++ function that the dispatcher calls, and that calls the user's."""
    parameters, passed = [], []
    for argument, (_, kind) in zip(operator.arguments, function.parameters, strict=True):
        parameters.append(f"{_widened(kind)} {argument.name}")
        passed.append(_converted_argument(argument.name, kind))
    returned = ", ".join(str(_widened(kind)) for kind in _result_types(function))
    result = f"std::tuple<{returned}>" if len(operator.results) > 1 else returned or "void"
    call = f"{function.full_name}({', '.join(passed)})"
    if function.result.is_tuple and len(operator.results) == 1:
        call = f"std::get<0>({call})"
    return f"{result} op_{operator.name}({', '.join(parameters)}) {{\n    return {call};\n}}"


def _converted_argument(name: str, kind: HostType, value: str = "") -> str:
    """Return the C++ that converts an argument from its widened type to ``kind``."""
    value = value or name
    if kind.is_integer and kind.name != "int64_t":
        return f'narrowed<{kind.name}>("{name}", {value})'
    if kind.name == "float":
        return f"static_cast<float>({value})"
    if _widened(kind).plain != kind.plain:
        inner = _converted_argument(name, kind.items[0], f"*{name}")
        return f"{name} ? {kind.plain}({inner}) : std::nullopt"
    return f"std::move({value})" if kind.reference == "&&" else value
