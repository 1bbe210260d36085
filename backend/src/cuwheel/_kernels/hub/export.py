"""Export sources as a project. Nothing is written until every compile has passed."""

import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from cuwheel._kernels import core
from cuwheel._kernels.core import Settings, current_settings, open_stage, warn, with_default_archs
from cuwheel._kernels.hub.builder_files import project_files
from cuwheel._kernels.hub.copies import copy_sources
from cuwheel._kernels.hub.flags import with_flags_sorted
from cuwheel._kernels.hub.given_source import Source
from cuwheel._kernels.hub.local_build import build_variant, kernel_objects
from cuwheel._kernels.hub.names import checked_identity
from cuwheel._kernels.hub.trial_build import inspect_sources
from cuwheel._kernels.pytorch.cpp_sources import with_cpp_sources
from cuwheel._kernels.pytorch.forms import Form, in_its_form
from cuwheel._kernels.request import ArchsGiven, Request, StrPath, absolute_path, make_request
from cuwheel.errors import ProjectError

# Signatures are the same for every arch, so one will do, with every common instruction.
_ARCH_TO_READ = "90"


def export_project(
    source: Source,
    directory: StrPath,
    *,
    name: str,
    repo_id: str,
    license: str = "unknown",
    archs: ArchsGiven = None,
    build: bool = False,
    force: bool = False,
) -> Path:
    """Write the project into ``directory/name``, and return that folder."""
    identity = checked_identity(name, repo_id, license)
    target = absolute_path(directory) / name
    if target.exists():
        if not target.is_dir():
            raise ProjectError(f"{target} exists", "choose another -o")
        if not force and any(target.iterdir()):
            raise ProjectError(f"{target} exists", "pass --force to write over its files")
    settings = current_settings()
    archs = archs or settings.archs
    request = _request(settings, source, archs or _ARCH_TO_READ, target / identity.sources_folder)
    subject = "the source"
    if source.path:
        subject = str(source.path)
    elif source.origin:
        python_file, _ = source.origin
        subject = str(python_file)
    found = in_its_form(request, partial(inspect_sources, subject=subject, to_build=build))
    toolchain = found.toolchain
    copies = copy_sources(found, source, identity.sources_folder)
    chosen_archs = toolchain.archs if archs else None
    nvcc_flags = request.settings.options.nvcc_flags
    files = project_files(identity, found.binding, copies, chosen_archs, nvcc_flags, source.python)
    for file in (*request.files, *request.cpp_files, *found.headers):
        if os.path.relpath(file.resolve(), target.resolve()) in files:
            raise ProjectError(
                f"the export would write over its source {file}", "choose another -o"
            )

    variant = None
    stable_abi = found.binding.stable_abi
    if build and not archs:
        toolchain = with_default_archs(toolchain)
    with open_stage() as stage:
        kernels = kernel_objects(toolchain, stage, copies, found)
        if build:
            variant, built = build_variant(
                toolchain, stage, request.settings, identity, files, kernels, stable_abi
            )
            for built_name, content in built.items():
                files[f"build/{variant}/{built_name}"] = content
        elif found.form is not Form.HOST_FUNCTIONS:
            # The copies now name each kernel in C++, which no compiler has seen yet.
            core.build([kernels], toolchain, stage, request.settings)
    _write(target, files, variant)
    _warn_of_leftovers(target, identity.sources_folder, files)
    return target


def _warn_of_leftovers(target: Path, sources_folder: str, files: Mapping[str, bytes]) -> None:
    unlisted = []
    for path in (target / sources_folder).rglob("*"):
        name = str(path.relative_to(target))
        if path.is_file() and name not in files:
            unlisted.append(name)
    if unlisted:
        warn(f"{target} still holds {', '.join(sorted(unlisted))}, which this export does not use")


def _request(
    settings: Settings, source: Source, archs: ArchsGiven, earlier_copies: Path
) -> Request:
    """Turn the source into a request, without the copies that an earlier export left."""
    text = source.text
    if source.origin:
        file, line = source.origin
        text = f"#line {line} {json.dumps(str(file), ensure_ascii=False)}\n{text}"
    request = make_request(
        settings,
        source.path,
        text,
        archs=archs,
        defines=list(source.defines),
        include_dirs=source.include_dirs,
        nvcc_flags=list(source.nvcc_flags),
    )
    options = with_flags_sorted(request.settings.options)
    request = request._replace(settings=replace(request.settings, options=options))
    request = with_cpp_sources(request, source.cpp_files)
    for cuda_file in request.files:
        host_code = cuda_file.with_suffix(".cpp")
        if host_code.is_file() and host_code not in request.cpp_files:
            warn(f"{host_code} is left out: name it with --cpp if it is needed")
    files = tuple(file for file in request.files if not file.is_relative_to(earlier_copies))
    return request._replace(files=files or request.files)


def _write(target: Path, files: Mapping[str, bytes], variant: str | None) -> None:
    """Write the project's files.

    Other files, such as a repository's, stay. An earlier build of the same variant is removed,
    since a variant's folder may hold only the files that its ``metadata.json`` lists.
    """
    earlier = sorted(path.parent.name for path in target.glob("build/*/metadata.json"))
    if variant in earlier:
        shutil.rmtree(target / "build" / variant)
    for name, content in files.items():
        path = target / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # It may be a link to a file elsewhere.
        path.write_bytes(content)
    stale = [name for name in earlier if name != variant]
    if stale:
        warn(f"{target / 'build'} still holds {', '.join(stale)}, built from an earlier export")
