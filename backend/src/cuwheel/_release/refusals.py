"""Refuse a release that cannot succeed, as early as that shows."""

import os
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

from cuwheel._bindings.placeholders import has_placeholder
from cuwheel._build.build import Build
from cuwheel._project.included_files import is_inside
from cuwheel._project.project import Project
from cuwheel._release.matrix import is_foreign
from cuwheel._release.tool_wrapper import all_flags, tie_to_this_machine
from cuwheel._settings.globs import is_match
from cuwheel._settings.model import BuildOptions
from cuwheel._settings.user_cache import user_cache_dir
from cuwheel._toolchain.toolkits_folder import toolkits_dir
from cuwheel._wheelfile.binaries.elf import HEADER_SIZE, elf_machine
from cuwheel._wheelfile.contents import Binaries
from cuwheel._wheelfile.rewrite import Draft
from cuwheel.errors import ProjectError

_X86_FLAG = re.compile(r"-m(?:arch=(?:x86|core|haswell|skylake|znver)|s?sse|avx|fma|f16c|bmi|64$)")
_NATIVELY = "leave aarch64 out here, and release for it on an Arm machine"


def check_project(project: Project, majors: Sequence[int], machines: Sequence[str]) -> None:
    """Refuse a project by its settings and its layout."""
    for machine in machines:
        _check_for_machine(project.for_machine(machine), majors, machine)


def _check_for_machine(project: Project, majors: Sequence[int], machine: str) -> None:
    foreign = machine if is_foreign(machine) else None
    if foreign and project.layout.extensions:
        raise ProjectError(
            f"setuptools itself compiles {min(project.layout.extensions)}, so the project cannot "
            f"be cross-built for {foreign}",
            f"name that module and its sources under [tool.cuwheel.modules]; or {_NATIVELY}",
        )
    _check_paths(project)
    if foreign:
        _check_prebuilt_libraries(project, foreign)
    if project.settings.gpus:
        raise ProjectError(
            "gpus: it is for one's own build, and would leave a release's other users without code",
            "unset it; to release for fewer GPUs, set `archs`",
        )
    archs = [project.configuration.settings(major).archs or "" for major in majors]
    archs += [options.archs or "" for options in project.all_options()]
    if "native" in " ".join(archs).lower():
        raise ProjectError(
            "archs: `native` would tie the release to this machine's GPU",
            "name the archs, such as -C archs=80,90, or leave them unset to cover every GPU",
        )
    for options in _options_in_use(project):
        for flag in options.cxx_flags + options.c_flags + options.nvcc_flags + options.link_flags:
            check_flags([flag], project.root)
            if foreign and _X86_FLAG.search(flag):
                raise ProjectError(
                    f"{flag} is for x86-64, so the project cannot be built for {foreign}",
                    "set it under [tool.cuwheel.x86_64], or name the files that need it in "
                    f"`exclude-sources` under [tool.cuwheel.{foreign}]",
                )


def _options_in_use(project: Project) -> list[BuildOptions]:
    """List the options, without those of modules and files that this machine leaves out."""
    built = {module.name for module in project.compiled}
    unused = []
    for settings in project.all_settings:
        for name, options in (*settings.modules.items(), *settings.shared_libraries.items()):
            if name not in built:
                unused.append(options)
                unused += [table.options for table in options.files]
        for options in settings.all_options():
            for table in options.files:
                is_used = any(is_match(file, table.pattern) for file in project.module_files)
                if not is_used and not has_placeholder(table.pattern):
                    unused.append(table.options)
    # By identity, since a table that is in use may have equal options.
    unused_ids = {id(each) for each in unused}
    return [each for each in project.all_options() if id(each) not in unused_ids]


def check_stacks(binaries: Binaries) -> None:
    """Refuse a library that needs an executable stack. From 2.41 on, glibc does not load it."""
    for name, binary in binaries.items():
        if ".so" in name and binary.linkage and binary.linkage.executable_stack:
            raise ProjectError(
                f"{name} needs an executable stack, so systems with glibc 2.41 or later, such as "
                "Debian 13, cannot load it",
                "the cause is mostly assembly with no .note.GNU-stack: link it with "
                "-Wl,-z,noexecstack, or run `patchelf --clear-execstack` on a prebuilt one; a "
                "pointer to a nested function of GNU C or Fortran really needs one",
            )


def check_flags(words: Sequence[str], folder: Path) -> None:
    """Refuse -march=native and its kin, also in an ``@file`` whose path starts at ``folder``."""
    fault = tie_to_this_machine(all_flags(words, str(folder)))
    if fault:
        raise ProjectError(fault, "remove it")


def check_planned_flags(build: Build) -> None:
    """Check the final flags, with those that sources and the script's variables add."""
    # A link gets its command only once its objects are built.
    check_flags(build.toolchain.flags_in("LDFLAGS"), build.project.root)
    for target in build.targets:
        check_flags(target.options.link_flags, build.plan.stage.folder)
    for plan in build.plans:
        for step in plan.steps.values():
            if step.tool != "cython":
                check_flags(step.command, plan.stage.folder)


def check_for_local_paths(draft: Draft, tree: Path) -> None:
    """Refuse a binary into which the project's own code has put one of the release's folders."""
    names = set()
    for folder in (toolkits_dir(), user_cache_dir(), tree.parent):
        names.add(os.fsencode(f"{folder}/"))
        names.add(os.fsencode(f"{folder.resolve()}/"))
    for member, binary in draft.binaries().items():
        content = draft.read(member)
        if binary.linkage:  # The repair takes absolute folders out of the run path.
            for entry in binary.linkage.run_path:
                if entry.startswith("/"):
                    content = content.replace(os.fsencode(entry), b"")
        for name in sorted(names, key=len, reverse=True):
            if name in content:
                raise ProjectError(
                    f"{member} holds the path {os.fsdecode(name)} of this machine",
                    "have the build script or the generator keep absolute paths out of "
                    "macros, strings and #line directives",
                )


def _check_paths(project: Project) -> None:
    """Refuse a relative path that leaves the project. It means nothing where the sdist lies."""
    names = list(map(str, project.module_files))
    names += [str(core.source) for core in project.cmake_cores]
    for options in project.all_options():
        names += (*options.include_dirs, *options.library_dirs)
    for name in sorted(names):
        if not os.path.isabs(name) and not is_inside(name):
            raise ProjectError(
                f"{name} lies outside the project, and a release is built from the sdist",
                "move it into the project, link to it from there, or give its absolute path",
            )


def _check_prebuilt_libraries(project: Project, machine: str) -> None:
    """Refuse a shared library that ``library-dirs`` has for another machine alone."""
    folders: set[str] = set()
    libraries: set[str] = set()
    for options in project.all_options():
        folders.update(options.library_dirs)
        libraries.update(options.libraries)
    for name in sorted(libraries):
        found = {}
        for folder in sorted(folders):
            file = Path(folder, f"lib{name}.so")
            if (project.root / file).is_file():
                with (project.root / file).open("rb") as stream:
                    found[elf_machine(stream.read(HEADER_SIZE))] = file
        if found and machine not in found and None not in found:
            other, file = found.popitem()
            raise ProjectError(
                f"{file} is for {other}, so the project cannot be built for {machine}",
                f"add a folder with that machine's to `library-dirs`, or leave {machine} out",
            )


def check_base_wheel(wheel: Path, machine: str) -> None:
    """Refuse a wheel in which the project's own build code has put another machine's binaries."""
    with zipfile.ZipFile(wheel) as archive:
        found: dict[str | None, str] = {}
        for name in archive.namelist():
            with archive.open(name) as file:
                found.setdefault(elf_machine(file.read(HEADER_SIZE)), name)
    others = found.keys() - {None, machine}
    # A package with binaries for both machines chooses among them by itself.
    if others and machine not in found:
        other = others.pop()
        raise ProjectError(
            f"{found[other]} is for {other}, and comes from the project's tree or build script, so "
            f"the project cannot be built for {machine} here",
            f"have cuwheel compile it; or {_NATIVELY}",
        )
