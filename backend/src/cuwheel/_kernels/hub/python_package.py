"""The Python package of an exported project."""

import json
from string import Template

from cuwheel._kernels import runtime
from cuwheel._kernels.hub.schema import Registration, Schema, annotation

_OPENING = """\
from __future__ import annotations

import torch

from . import _torch_guards, _torch_private
from ._ops import ops
"""
# The compiler then leaves the call out of its graph, or under fullgraph=True shows the reason.
_ASK_OBSTACLE = Template("""\
    if torch.compiler.is_dynamo_compiling():
        from . import _torch_exports

        _needs_grad = _torch_guards.needs_grad([$arguments])
        _obstacle = _torch_exports.obstacle("$name", $needs_shape, _needs_grad)
        if _obstacle:
            _torch_private.graph_break(_obstacle)
            return torch.compiler.disable(ops.$name)($arguments)
""")
_COMPOSITE = Template("""\
# torch.compile takes no operator that returns its argument, unless it is made of one that does not.
if not ops.$name.default.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
    torch.library.impl(ops.$name.default.name(), "CompositeImplicitAutograd", $name)
""")


def package_files(binding: Registration, python: str) -> dict[str, str]:
    """Return the package's files by name, with a typed function for each operator."""
    names = json.dumps([operator.name for operator in binding.operators])
    guards = []
    for operator in binding.operators:
        native = f"ops.{operator.native.name}.default"
        if binding.has_host_code:
            guards.append(f"_torch_guards.guard_writes({native}, refuses_gradients=True)\n")
        elif operator.written:
            guards.append(f"_torch_guards.guard_writes({native})\n")
    parts = [f"{_OPENING}\n__all__ = {names}\n"]
    if guards:
        parts.append("".join(guards))
    for operator in binding.operators:
        parts.append(_function_text(operator, binding.has_host_code))
    if python:
        parts.append(python)
    files = {"__init__.py": "\n\n".join(parts)}
    for name in runtime.FOR_EXPORTS:
        files[name] = runtime.text_of(name)
    if binding.has_host_code:
        files["_torch_exports.py"] = runtime.text_of("_torch_exports.py")
    return files


def _function_text(operator: Schema, has_host_code: bool) -> str:
    parameters = []
    for each in operator.arguments:
        default = f" = {each.default}" if each.default else ""
        parameters.append(f"{each.name}: {annotation(each.type)}{default}")
    results = [annotation(each.type) for each in operator.results]
    if not results:
        result = "None"
    elif len(results) == 1:
        result = results[0]
    else:
        result = f"tuple[{', '.join(results)}]"
    text = f"def {operator.name}({', '.join(parameters)}) -> {result}:\n"
    text += f'    """{operator.schema}"""\n'
    arguments = ", ".join(each.name for each in operator.arguments)
    if has_host_code:
        # Autograd sees the operators that host code calls, and a graph does not.
        needs_shape = bool(operator.native.results)
        text += _ASK_OBSTACLE.substitute(
            name=operator.name, needs_shape=needs_shape, arguments=arguments
        )
    call = f"ops.{operator.native.name}({arguments})"
    returned = operator.returned_argument
    if returned:
        composite = _COMPOSITE.substitute(name=operator.name)
        return f"{text}    {call}\n    return {returned}\n\n\n{composite}"
    return f"{text}    return {call}\n"
