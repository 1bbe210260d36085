"""The Python package of an exported project."""

import json
from string import Template

from cuwheel._kernels.hub.schema import Registration, Schema, annotation
from cuwheel._kernels.pytorch.binding import OFFSET_WRITES

_OPENING = """\
from __future__ import annotations

import torch

from . import _writes
from ._ops import ops
"""
_OBSTACLES = '''\
"""Imported only while torch.compile traces, since the decorator loads the whole compiler."""

import torch

from ._ops import ops

_LISTS = list, tuple


def needs_grad(*values) -> bool:
    """Return whether autograd follows one of the tensors."""
    flat = [each for value in values for each in (value if isinstance(value, _LISTS) else [value])]
    tensors = [each for each in flat if isinstance(each, torch.Tensor)]
    return torch.is_grad_enabled() and any(each.requires_grad for each in tensors)


@torch.compiler.assume_constant_result
def obstacle(name: str, needs_shape: bool, needs_grad: bool) -> str:
    """Say why a call cannot be traced, or return "" if it can."""
    operator, key = getattr(ops, name).default, torch.DispatchKey
    has = operator.has_kernel_for_dispatch_key
    # Without a kernel for CUDA, the composite one is the C++ function and gives no shape.
    has_shape = has(key.Meta) or (has(key.CUDA) and has(key.CompositeExplicitAutograd))
    if needs_shape and not has_shape:
        return (
            f"nothing tells the shape of what {name} returns; decorate a function that returns an "
            f"empty one with @torch.library.register_fake(kernel.ops.{name}.default)"
        )
    if needs_grad and not (has(key.Autograd) or has(key.AutogradCUDA)):
        return (
            f"a graph would have no gradient for {name}; call it under torch.no_grad() or inside "
            "a torch.autograd.Function, or use torch.library.register_autograd"
        )
    operator._dispatch_cache.clear()  # Or a gradient registered since the last trace is lost.
    return ""
'''
# The compiler then leaves the call out of its graph, or under fullgraph=True shows the reason.
_ASK_OBSTACLE = Template("""\
    if torch.compiler.is_dynamo_compiling():
        from . import _obstacles

        _obstacle = _obstacles.obstacle("$name", $needs_shape, _obstacles.needs_grad($arguments))
        if _obstacle:
            torch._dynamo.graph_break(msg=_obstacle)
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
            guards.append(f"_writes.guard_writes({native}, refuses_gradients=True)\n")
        elif operator.written:
            guards.append(f"_writes.guard_writes({native})\n")
    parts = [f"{_OPENING}\n__all__ = {names}\n", "".join(guards)]
    parts += (_function_text(each, binding.has_host_code) for each in binding.operators)
    files = {"__init__.py": "\n\n".join(filter(None, [*parts, python]))}
    files |= {"_writes.py": OFFSET_WRITES.read_text("utf-8")}
    return files | ({"_obstacles.py": _OBSTACLES} if binding.has_host_code else {})


def _function_text(operator: Schema, has_host_code: bool) -> str:
    parameters = []
    for each in operator.arguments:
        default = f" = {each.default}" if each.default else ""
        parameters.append(f"{each.name}: {annotation(each.type)}{default}")
    results = [annotation(each.type) for each in operator.results] or ["None"]
    result = results[0] if len(results) == 1 else f"tuple[{', '.join(results)}]"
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
    if returned := operator.returned_argument:
        composite = _COMPOSITE.substitute(name=operator.name)
        return f"{text}    {call}\n    return {returned}\n\n\n{composite}"
    return f"{text}    return {call}\n"
