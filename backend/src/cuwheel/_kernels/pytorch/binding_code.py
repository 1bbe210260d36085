"""Write the C++ that declares host functions, and that lets Python call them."""

import json
from collections.abc import Iterable, Mapping
from string import Template

from cuwheel._kernels import runtime
from cuwheel._kernels.handles.naming import parameter_names
from cuwheel._kernels.pytorch.functions import (
    HostCode,
    HostFunction,
    by_python_name,
    no_function_error,
)
from cuwheel._kernels.pytorch.host_types import SUPPORTED
from cuwheel._kernels.pytorch.operator_schema import operator_fields
from cuwheel.errors import CompileError

# A binding is one file. So the module that runs this text becomes a package of carried modules.
_OPERATOR_CODE = Template("""\
import sys, types

__package__, __path__ = __name__, []
for _name, _text in $carried.items():
    _carried = types.ModuleType(f"{__name__}.{_name}")
    _carried.__package__ = __name__
    sys.modules[_carried.__name__] = globals()[_name] = _carried
    exec(compile(_text, f"<cuwheel's {_name}>", "exec"), vars(_carried))

$host
install(_module, $table)
""")


def declarations(functions: Iterable[HostFunction]) -> str:
    """Return each function's declaration, inside its namespaces.

    The parameters have no names, which a header of the binding's might define as macros.
    """
    texts = []
    for function in functions:
        linkage = 'extern "C" ' if function.c_linkage else ""
        text = f"{linkage}{function.result} {function.name}({function.parameter_types});\n"
        scope = "::".join(function.scope)
        texts.append(f"namespace {scope} {{\n{text}}}\n" if scope else text)
    return "".join(texts)


def python_binding(host_code: HostCode, module: str, subject: str) -> str:
    """Return the C++ of the Python module, whose last name is ``module``."""
    if host_code.module_entry:
        return _init_alias(host_code.module_entry, module)
    functions = by_python_name(host_code.functions)
    bound, reasons = {}, {}
    for name, function in functions.items():
        if function.obstacle:
            reasons[name] = f"{function.name} cannot be bound: {function.obstacle}"
        else:
            bound[name] = function
    if not bound and not host_code.registers_operators:
        if not functions:
            raise no_function_error(subject)
        raise CompileError("\n".join(reasons.values()), f"a function may use {SUPPORTED}")

    header = "stable.h" if any(each.is_stable for each in bound.values()) else "binding.h"
    lines = [f'#include "{header}"', "", declarations(bound.values()), "namespace cuwheel {"]
    entries = []
    for index, (name, function) in enumerate(bound.items()):
        lines += _thunk(index, name, function)
        parameters = ", ".join(parameter_names(function.signature))
        docstring = f"{name}({parameters})\n--\n\n{function}"  # Python reads a signature from it.
        entries.append(f"    method({_literal(name)}, call{index}, {_literal(docstring)}),")
    lines += ["PyMethodDef methods[] = {", *entries, "    {},", "};"]
    lines.append("const Unbound unbound[] = {")
    for name, reason in reasons.items():
        lines.append(f"    {{{_literal(name)}, {_literal(reason)}}},")
    lines += ["    {},", "};"]
    lines += [f'const char operator_code[] = R"python({_operator_code(bound)})python";', "}", ""]
    return "\n".join([*lines, f"CUWHEEL_MODULE({module})", ""])


def absent_functions(host_code: HostCode) -> str:
    """Return a linker script in which each function that a CPU build of PyTorch lacks raises."""
    lines = (f"PROVIDE_HIDDEN({name} = cuwheel_no_cuda);" for name in host_code.torch_cuda_symbols)
    return "\n".join(["/* This PyTorch has no CUDA. */", *lines, ""])


def _operator_code(functions: Mapping[str, HostFunction]) -> str:
    """Return the Python that a binding runs to make operators of its functions."""
    carried = {}
    for file in runtime.FOR_HOST_FUNCTIONS:
        carried[file.removesuffix(".py")] = runtime.text_of(file)
    table = {name: operator_fields(function) for name, function in functions.items()}
    host = runtime.text_of("_torch_host.py")
    return _OPERATOR_CODE.substitute(carried=ascii(carried), host=host, table=ascii(table))


def _thunk(index: int, name: str, function: HostFunction) -> list[str]:
    """Return the C++ function through which Python calls the user's."""
    names = ", ".join(_literal(each) for each in [name, *parameter_names(function.signature)])
    written = ", ".join(str(position) for position in function.surely_written)
    return [
        f"static PyObject *call{index}(PyObject *, PyObject *const *given, Py_ssize_t count,",
        "                       PyObject *keywords) {",
        f"    static const char *const names[] = {{{names}}};",
        f"    {function.result} (*function)({function.parameter_types}) = {function.full_name};",
        f"    return call(function, names, {{{written}}}, given, count, keywords);",
        "}",
    ]


def _init_alias(entry: str, module: str) -> str:
    """Return the C++ that lets the sources' own module import, whatever name they gave it."""
    if entry == f"PyInit_{module}":
        return ""
    return (
        f"#include <Python.h>\nPyMODINIT_FUNC {entry}();\n"
        f"PyMODINIT_FUNC PyInit_{module}() {{ return {entry}(); }}\n"
    )


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
