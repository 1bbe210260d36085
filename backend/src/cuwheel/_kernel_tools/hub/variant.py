"""Build an exported project here, into a folder that the ``kernels`` package loads."""

import base64
import hashlib
import json
import platform
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template

from cuwheel._core.engine.stage import WORK_DIR
from cuwheel._core.engine.step import Step, Trace
from cuwheel._core.engine.store import digest_of
from cuwheel._core.planner.compile import LINK_RANK, host_step, nvcc_step
from cuwheel._core.planner.diagnosis import run_or_fail
from cuwheel._core.planner.link import link_step
from cuwheel._core.planner.workspace import Workspace
from cuwheel._core.settings.model import BuildOptions
from cuwheel._kernel_tools.hub.copies import Copies
from cuwheel._kernel_tools.hub.inspection import BUILDER_OPTIONS
from cuwheel._kernel_tools.hub.names import Identity
from cuwheel._kernel_tools.hub.project import VERSION, capabilities
from cuwheel._kernel_tools.hub.schema import STABLE_ABI
from cuwheel._kernel_tools.pytorch.compile import object_step
from cuwheel._kernel_tools.pytorch.installation import (
    CUDA_ONLY_PREFIXES,
    Installation,
    installation,
)

_PROJECT = f"{WORK_DIR}/export"

# The builder supplies these two files itself.
_REGISTRATION = """\
#pragma once
#include <Python.h>
#define TORCH_LIBRARY_EXPAND(name, ops) TORCH_LIBRARY(name, ops)
#define STABLE_TORCH_LIBRARY_EXPAND(name, ops) STABLE_TORCH_LIBRARY(name, ops)
#define STABLE_TORCH_LIBRARY_IMPL_EXPAND(name, key, ops) STABLE_TORCH_LIBRARY_IMPL(name, key, ops)
#define REGISTER_EXTENSION(name) EMPTY_MODULE(name)
#define EMPTY_MODULE(name) \\
    PyMODINIT_FUNC PyInit_##name() { \\
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, #name}; \\
        return PyModuleDef_Init(&definition); \\
    }
"""
_OPS = Template("""\
import torch

from . import $id  # registers the operators

ops = torch.ops.$id


def add_op_namespace_prefix(op_name):
    return "$id::" + op_name
""")
_FOR_OLD_LOADERS = Template('''\
"""Older releases of `kernels` import this folder, and not the one above."""

import importlib.util
import pathlib
import sys

_file = pathlib.Path(__file__).parents[1] / "__init__.py"
_spec = importlib.util.spec_from_file_location("$id", _file)
if _spec.name not in sys.modules:
    sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules[_spec.name])
_kernel = sys.modules[_spec.name]
__all__ = _kernel.__all__
globals().update({name: getattr(_kernel, name) for name in __all__})
''')


def kernel_steps(
    workspace: Workspace, copies: Copies, nvcc_flags: Sequence[str], stable_abi: bool
) -> list[Step]:
    """Compile the exported copies, and not the files that they were made from."""
    for name, content in copies.files.items():
        workspace.stage.write(f"export/{name}", content)
    folders = tuple(f"{_PROJECT}/{folder}" for folder in copies.include_dirs)
    options = BuildOptions(include_dirs=folders, nvcc_flags=tuple(nvcc_flags))
    sources = [f"{_PROJECT}/{name}" for name in copies.files if name.endswith(".cu")]
    if not stable_abi:
        return [object_step(workspace, installation(), source, options) for source in sources]
    options = BUILDER_OPTIONS.extended(options)
    return [
        nvcc_step(workspace, source, f"{source}.o", options, subject=Path(source).name)
        for source in sources
    ]


def build_variant(
    workspace: Workspace,
    identity: Identity,
    project: Mapping[str, bytes],
    kernels: Sequence[Step],
    stable_abi: bool,
) -> tuple[str, dict[str, bytes]]:
    """The variant's name and its files."""
    torch = installation()
    variant = _variant_name(workspace, torch, stable_abi)
    # Two builds with one id could not be loaded into one process.
    recipe = variant, sorted(project.items()), [(s.command, s.context) for s in kernels], torch[1:]
    unique = f"_{identity.package}_cuda_{digest_of(repr(recipe).encode())[:12]}"

    steps = [*kernels, _binding_step(workspace, torch, project, unique, stable_abi)]
    objects = [step.name for step in steps]
    if torch.cuda is None:
        weakened = [_weakening_step(workspace, name) for name in objects]
        steps, objects = [*steps, *weakened], [step.name for step in weakened]
    binary = f"{unique}.abi3.so"
    linking = torch.linking("torch").extended(BuildOptions(libraries=("cudart_static",)))
    link = link_step(
        workspace, objects, f"{_PROJECT}/{binary}", linking, subject=binary, module_name=unique
    )
    workspace.engine.run([*steps, link], quiet=True)
    files = {
        "__init__.py": project[f"torch-ext/{identity.package}/__init__.py"],
        binary: Path(workspace.stage.path(link.name)).read_bytes(),
        "_ops.py": _OPS.substitute(id=unique).encode(),
        f"{identity.package}/__init__.py": _FOR_OLD_LOADERS.substitute(id=unique).encode(),
    }
    return variant, files | {"metadata.json": _metadata(workspace, identity, unique, files)}


def _variant_name(workspace: Workspace, torch: Installation, stable_abi: bool) -> str:
    if stable_abi:
        framework = f"torch-stable-abi{''.join(map(str, STABLE_ABI))}"
    else:
        framework = f"torch{''.join(map(str, torch.release))}-cxx{11 if torch.cxx11_abi else 98}"
    # The loader compares this with PyTorch's CUDA. The runtime is static, so nvcc's may differ.
    cuda = (torch.cuda or workspace.toolkit.release).replace(".", "")
    return f"{framework}-cu{cuda}-{platform.machine()}-linux"


def _binding_step(
    workspace: Workspace,
    torch: Installation,
    project: Mapping[str, bytes],
    unique: str,
    stable_abi: bool,
) -> Step:
    for name, content in project.items():
        if name.startswith("torch-ext/"):
            workspace.stage.write(f"export/{name}", content)
    workspace.stage.write("export/torch-ext/registration.h", _REGISTRATION.encode())
    defines = [f"TORCH_EXTENSION_NAME={unique}", "Py_LIMITED_API=0x03090000"]
    if stable_abi:
        defines.append(f"TORCH_TARGET_VERSION={STABLE_ABI[0] << 56 | STABLE_ABI[1] << 48:#x}")
    own = BuildOptions(include_dirs=workspace.python_include_dirs, defines=tuple(defines))
    source = f"{_PROJECT}/torch-ext/torch_binding.cpp"
    options = torch.compiling.extended(own)
    return host_step(workspace, source, f"{source}.o", options, subject="torch_binding.cpp")


def _weakening_step(workspace: Workspace, name: str) -> Step:
    """Make optional what a CPU build of PyTorch lacks. No CUDA tensor reaches it there."""
    patterns = (f"--weaken-symbol={prefix}*" for prefix in CUDA_ONLY_PREFIXES)
    return Step(
        tool="objcopy",
        subject=Path(name).name,
        command=("objcopy", "--wildcard", *patterns, name, f"{name}.weak.o"),
        perform=lambda step, _: Trace(run_or_fail(workspace, step, step.command)),
        inputs=(name,),
        outputs=(f"{name}.weak.o",),
        context={"objcopy": workspace.engine.files.digest(shutil.which("objcopy") or "objcopy")},
        rank=LINK_RANK,
    )


def _metadata(
    workspace: Workspace, identity: Identity, unique: str, files: Mapping[str, bytes]
) -> bytes:
    digests = {
        name: base64.b64encode(hashlib.sha256(content).digest()).decode()
        for name, content in sorted(files.items())
    }
    metadata = {
        "name": identity.name,
        "id": unique,
        "version": VERSION,
        "license": identity.license,
        "python-depends": [],
        "backend": {"type": "cuda", "archs": capabilities(workspace.archs)},
        "digest": {"algorithm": "sha256", "files": digests},
    }
    return f"{json.dumps(metadata, indent=2)}\n".encode()
