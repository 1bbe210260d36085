"""The Python package of an exported project."""

import json
from string import Template

from cuwheel._kernel_tools.hub.schema import Registration, Schema, annotation

_OPENING = "from __future__ import annotations\n\nimport torch\n\nfrom ._ops import ops\n"
_SHAPES = '''\
"""Imported only while torch.compile traces, since the decorator loads the whole compiler."""

import torch

from ._ops import ops


@torch.compiler.assume_constant_result
def obstacle(name: str) -> str:
    """Say why an operator cannot be traced, or return "" if it can."""
    keys = torch.DispatchKey.Meta, torch.DispatchKey.CompositeExplicitAutograd
    if any(map(getattr(ops, name).default.has_kernel_for_dispatch_key, keys)):
        return ""
    return (
        f"nothing tells the shape of what {name} returns; decorate a function that returns an "
        f"empty one with @torch.library.register_fake(kernel.ops.{name}.default)"
    )
'''
# The compiler then leaves the call out of its graph, or under fullgraph=True shows the reason.
_NEEDS_SHAPE = Template("""\
    if torch.compiler.is_dynamo_compiling():
        from . import _shapes

        if _shapes.obstacle("$name"):
            torch._dynamo.graph_break(msg=_shapes.obstacle("$name"))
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
    parts = [f"{_OPENING}\n__all__ = {names}\n", *map(_function_text, binding.operators), python]
    files = {"__init__.py": "\n\n".join(filter(None, parts))}
    return files | ({"_shapes.py": _SHAPES} if any(map(_needs_shape, binding.operators)) else {})


def _needs_shape(operator: Schema) -> bool:
    return bool(operator.results) and not operator.returned_argument


def _function_text(operator: Schema) -> str:
    parameters = []
    for each in operator.arguments:
        default = f" = {each.default}" if each.default else ""
        parameters.append(f"{each.name}: {annotation(each.type)}{default}")
    results = [annotation(each.type) for each in operator.results] or ["None"]
    result = results[0] if len(results) == 1 else f"tuple[{', '.join(results)}]"
    text = f"def {operator.name}({', '.join(parameters)}) -> {result}:\n"
    text += f'    """{operator.schema}"""\n'
    arguments = ", ".join(each.name for each in operator.arguments)
    call = f"ops.{operator.native.name}({arguments})"
    if returned := operator.returned_argument:
        composite = _COMPOSITE.substitute(name=operator.name)
        return f"{text}    {call}\n    return {returned}\n\n\n{composite}"
    if _needs_shape(operator):
        text += _NEEDS_SHAPE.substitute(name=operator.name, arguments=arguments)
    return f"{text}    return {call}\n"
