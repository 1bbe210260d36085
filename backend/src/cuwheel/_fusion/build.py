"""Plan a ``_<stem>.fuse.py``: a kernel module with a Python function for each fused one."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from cuwheel._fusion import wrappers
from cuwheel._fusion.fuse import Fused
from cuwheel._fusion.launching import EXTRA_C, with_fused_runtime
from cuwheel._fusion.variant import Unit, Variant
from cuwheel._kernels.build import plan_kernels
from cuwheel._project.modules import Module
from cuwheel._project.settings import BuildOptions
from cuwheel._project.shipping import GENERATED_MARK
from cuwheel._steps.module_plan import ModulePlan
from cuwheel._steps.workspace import Workspace
from cuwheel.errors import CuwheelError, ProjectError

_HEADER = f'''\
{GENERATED_MARK}: edit the .fuse.py instead.
"""Fused elementwise functions of GPU arrays."""

from __future__ import annotations

import typing as _typing

from . import _fused, _runtime
from ._handles import KERNELS, PTX
'''
_OWN_NAMES = ("KERNELS", "PTX", "_fused", "_handles", "_runtime", "_typing", "_calls")


def plan_fused_module(workspace: Workspace, module: Module, options: BuildOptions) -> ModulePlan:
    for source in module.sources:
        raise ProjectError(
            f"{source} cannot be a source of {module.file}",
            "make it a header, and include that in the definitions= of cuwheel.ops.register",
        )
    path = Path(workspace.stage.path(workspace.stage.reach(module.file)))
    unit, texts = Unit(), []
    with _blaming(module.file):
        functions = _functions_in(path.read_bytes(), module)
    for name, function in functions.items():
        with _blaming(module.file, f"{name}: "):
            texts.append(_function_text(name, function, unit))
    names = f"__all__ = {['KERNELS', 'PTX', *functions]!r}"
    table = "_calls: _typing.Dict[_typing.Any, _fused.Call] = {}"
    init = "\n\n\n".join([f"{_HEADER}\n{names}\n{table}", *texts]) + "\n"

    folder = module.name.replace(".", "/")
    source = workspace.stage.write(f"fused/{folder}.fuse.cu", unit.source.encode())
    plan = plan_kernels(workspace, folder, [source], options, EXTRA_C)
    files = {**plan.files, f"{folder}/_handles.py": plan.files[f"{folder}/__init__.py"]}
    return with_fused_runtime(workspace, ModulePlan(plan.steps, files), folder, init)


@contextmanager
def _blaming(file: Path, subject: str = "") -> Iterator[None]:
    """The file is the user's code, so whatever it raises is told with its line."""
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(file)]
        place = f"{file}{lines[-1] if lines else ''}"
        if isinstance(error, CuwheelError):
            raise ProjectError(f"{place}: {subject}{error.message}", error.hint) from error
        hint = (
            "it runs by itself during the build: it can import only cuwheel and build requirements"
        )
        raise ProjectError(
            f"{place}: {type(error).__name__}: {error}",
            hint if isinstance(error, ImportError) else "",
        ) from error


def _functions_in(code: bytes, module: Module) -> Mapping[str, Fused]:
    namespace: dict[str, object] = {"__name__": "__fuse__", "__file__": str(module.file.absolute())}
    exec(compile(code, str(module.file), "exec", dont_inherit=True), namespace)
    fused = {name: each for name, each in namespace.items() if isinstance(each, Fused)}
    for name, function in fused.items():
        if not function._declared and not name.startswith("_"):
            raise ProjectError(
                f"{name} names no dtypes to compile for",
                f'write @cuwheel.fuse(dtypes=["float32"]), or call it _{name} if it is only a part',
            )
        if name in _OWN_NAMES:
            raise ProjectError(f"the module needs the name {name} itself", "rename the function")
    if not (declared := {name: each for name, each in fused.items() if each._declared}):
        raise ProjectError("there is no @cuwheel.fuse(dtypes=[...]) function")
    return declared


def _function_text(name: str, function: Fused, unit: Unit) -> str:
    parameters, out, count = function._parameters, function._out, function._result_count
    names = wrappers.python_names(parameters, ("_calls", out))
    lines = [f"_calls[{name!r}] = _fused.built({name!r}, {tuple(names)!r}, {out!r}, {count}, {{"]
    for arguments in function._declared:
        # Not the types' plain names: a function may be called int.
        kinds = (repr(a.dtype) if a.is_array else f"_fused.NUMBER[{a.dtype!r}]" for a in arguments)
        variant = _variant_text(unit.add(name, function.graph, arguments))
        lines.append(f"    ({', '.join(kinds)},): {variant},")
    declared = wrappers.declarations(parameters, names, function._declared, "_runtime.Array")
    declared += [*([] if "*" in declared else ["*"]), f"{out}: _typing.Any = None"]
    returned = "_typing.Any" if count is None else f"tuple[{', '.join(['_typing.Any'] * count)}]"
    documented = function.__doc__ if "__doc__" in vars(function) else None
    lines += ["})", "", "", f"def {name}({', '.join(declared)}) -> {returned}:"]
    lines += wrappers.docstring(documented)
    call = f"_calls[{name!r}](({', '.join(names)},), {out})"
    return "\n".join([*lines, f"    return {call}" + ("" if count is None else "  # type: ignore")])


def _variant_text(variant: Variant) -> str:
    results, groups = ([tuple(each) for each in part] for part in variant)
    return f"_fused.variant(\n        KERNELS,\n        {results},\n        {groups},\n    )"
