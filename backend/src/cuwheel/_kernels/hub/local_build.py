"""Build an exported project here, into a folder that the ``kernels`` package loads."""

import base64
import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from string import Template

from cuwheel._kernels.core import (
    WORK_DIR,
    BuildOptions,
    Kind,
    PyTorch,
    Settings,
    SourceFile,
    Stage,
    Target,
    Toolchain,
    build,
    digest_of,
    linked_with_torch,
    steps_of,
    torch_options,
)
from cuwheel._kernels.hub.builder_files import VERSION, capabilities
from cuwheel._kernels.hub.copies import Copies
from cuwheel._kernels.hub.names import Identity
from cuwheel._kernels.hub.schema import STABLE_ABI, STABLE_DEFINE
from cuwheel._kernels.hub.trial_build import BUILDER_OPTIONS, Inspection
from cuwheel._kernels.pytorch.forms import Form
from cuwheel._kernels.pytorch.imported_torch import CUDA_ONLY_PREFIXES
from cuwheel._kernels.pytorch.torch_objects import torch_objects, torch_sources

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


def kernel_objects(toolchain: Toolchain, stage: Stage, copies: Copies, found: Inspection) -> Target:
    """Return the objects of the exported copies, and not of the files that they were made from."""
    for name, content in copies.files.items():
        stage.write(f"export/{name}", content)
    folders = tuple(f"{_PROJECT}/{folder}" for folder in copies.include_dirs)
    options = BuildOptions(
        include_dirs=folders, nvcc_flags=found.request.settings.options.nvcc_flags
    )
    sources = [f"{_PROJECT}/{name}" for name in copies.files if name.endswith((".cu", ".cpp"))]
    if found.form is not Form.KERNELS:
        if found.binding.stable_abi:
            options = replace(options, defines=(STABLE_DEFINE,))
        files = torch_sources(toolchain, stage, sources, options)
        if found.form is Form.KERNELS_WITH_TORCH:
            return Target("kernels", Kind.OBJECTS, sources=files)
        return torch_objects(toolchain, stage, "kernels", files)
    files = tuple(SourceFile(source) for source in sources)
    return Target("kernels", Kind.OBJECTS, sources=files, options=BUILDER_OPTIONS.extended(options))


def build_variant(
    toolchain: Toolchain,
    stage: Stage,
    settings: Settings,
    identity: Identity,
    project: Mapping[str, bytes],
    kernels: Target,
    stable_abi: bool,
) -> tuple[str, dict[str, bytes]]:
    """Build the exported project, and return the variant's name and its files."""
    variant = _variant_name(toolchain, stable_abi)
    # The id is a digest of the whole build: a process cannot load two builds that have one id.
    steps = steps_of(kernels, toolchain, stage)
    tools = toolchain.require_toolkit().release, toolchain.require_torch()[1:]
    recipe = variant, sorted(project.items()), [step.command for step in steps], tools
    unique = f"_{identity.package}_cuda_{digest_of(repr(recipe).encode())[:12]}"

    target = _extension(toolchain.require_torch(), stage, project, kernels, unique, stable_abi)
    build([target], toolchain, stage, settings)
    package = f"torch-ext/{identity.package}/"
    files = {}
    for name, content in project.items():
        if name.startswith(package):
            files[name.removeprefix(package)] = content
    files[target.subject] = Path(stage.path(target.output)).read_bytes()
    files["_ops.py"] = _OPS.substitute(id=unique).encode()
    files[f"{identity.package}/__init__.py"] = _FOR_OLD_LOADERS.substitute(id=unique).encode()
    return variant, files | {"metadata.json": _metadata(toolchain, identity, unique, files)}


def _variant_name(toolchain: Toolchain, stable_abi: bool) -> str:
    torch = toolchain.require_torch()
    if stable_abi:
        framework = f"torch-stable-abi{STABLE_ABI[0]}{STABLE_ABI[1]}"
    else:
        framework = f"torch{torch.release.major}{torch.release.minor}-cxx11"
    # The loader compares this with PyTorch's. The runtime is static, so nvcc's minor may differ.
    cuda = (torch.cuda or toolchain.require_toolkit().release).replace(".", "")
    return f"{framework}-cu{cuda}-{toolchain.machine}-linux"


def _extension(
    torch: PyTorch,
    stage: Stage,
    project: Mapping[str, bytes],
    kernels: Target,
    unique: str,
    stable_abi: bool,
) -> Target:
    """Return the extension that registers the operators, as the builder would compile it."""
    for name, content in project.items():
        if name.startswith("torch-ext/"):
            stage.write(f"export/{name}", content)
    stage.write("export/torch-ext/registration.h", _REGISTRATION.encode())
    defines = ["Py_LIMITED_API=0x03090000"]
    if stable_abi:
        defines.append(STABLE_DEFINE)
    compiling = torch_options(torch, stage, unique).extended(BuildOptions(defines=tuple(defines)))
    # A CPU build of PyTorch lacks these symbols. It has no CUDA tensors, so nothing calls them.
    absent = CUDA_ONLY_PREFIXES if torch.cuda is None else ()
    extension = Target(
        name=unique,
        kind=Kind.EXTENSION,
        output=f"{_PROJECT}/{unique}.abi3.so",
        sources=(SourceFile(f"{_PROJECT}/torch-ext/torch_binding.cpp", options=compiling),),
        options=BuildOptions(libraries=("cudart_static",)),
        links=(kernels,),
        weak_symbols=tuple(f"{prefix}*" for prefix in absent),
        shown_as=f"{unique}.abi3.so",
    )
    return replace(linked_with_torch(extension, python=False), supplied_symbols=".")


def _metadata(
    toolchain: Toolchain, identity: Identity, unique: str, files: Mapping[str, bytes]
) -> bytes:
    digests = {}
    for name, content in sorted(files.items()):
        digests[name] = base64.b64encode(hashlib.sha256(content).digest()).decode()
    metadata = {
        "name": identity.name,
        "id": unique,
        "version": VERSION,
        "license": identity.license,
        "python-depends": [],
        "backend": {"type": "cuda", "archs": capabilities(toolchain.archs)},
        "digest": {"algorithm": "sha256", "files": digests},
    }
    return f"{json.dumps(metadata, indent=2)}\n".encode()
