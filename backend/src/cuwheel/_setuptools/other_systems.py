"""Build a project without the engine: on Windows and macOS, and for ROCm."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from setuptools import Distribution

from cuwheel._bindings.binding import Module
from cuwheel._bindings.cython.translator import translate_once
from cuwheel._build.cmake.installs import CMakeInstalls
from cuwheel._build.ending import complete_draft
from cuwheel._build.lacking_parts import Lack, Planned, lacking_parts
from cuwheel._build.leftovers import refuse_leftovers
from cuwheel._build.notices import (
    build_notices,
    built_archs,
    cpu_notice,
    cuda_announcements,
    torch_announcements,
)
from cuwheel._build.other_systems.dll_search import add_dll_search
from cuwheel._build.other_systems.limits import refuse_impossible
from cuwheel._build.other_systems.unlinked_stage import UnlinkedStage
from cuwheel._build.packing import wheel_date
from cuwheel._build.requirements import asks_for_cuda, why_no_toolkit_is_wanted
from cuwheel._build.targets import ProjectTargets, linked_targets
from cuwheel._console.messages import say
from cuwheel._planner.target import Target
from cuwheel._project.project import Project
from cuwheel._setuptools.target_builder import TargetBuilder
from cuwheel._setuptools.withheld import private_among
from cuwheel._toolchain.archs import Archs
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel._wheelfile.build_record import CudaBuild
from cuwheel._wheelfile.contents import inspect_paths
from cuwheel._wheelfile.rewrite import rewrite_wheel
from cuwheel.errors import CompileError


class Built(NamedTuple):
    """What has been built of a project."""

    files: dict[str, Path]
    """Each file, by its path in the wheel."""
    generated: Mapping[str, str]
    """The stage's names of those that generators and CMake have written, apart from libraries."""
    record: list[CudaBuild]


@contextmanager
def unlinked_stage(root: Path) -> Iterator[UnlinkedStage]:
    """Make a stage for a project, for a while."""
    with ExitStack() as cleanup:
        temporary = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="cuwheel-"))
        yield UnlinkedStage(Path(temporary).resolve(), root, cleanup)


@contextmanager
def built_by_setuptools(
    project: Project, toolchain: Toolchain, distribution: Distribution, editable: bool
) -> Iterator[Built]:
    """Compile and link. The files last for the block."""
    refuse_impossible(project, toolchain)
    refuse_leftovers(project)
    settings = project.configuration.settings(toolchain.settings_major)
    with unlinked_stage(project.root) as stage:
        if project.builds_binaries:
            builder = TargetBuilder(toolchain, settings, stage, distribution)
            toolchain = builder.toolchain
        cmake = CMakeInstalls(stage.cleanup, private_among=private_among)
        unlinked = ProjectTargets(project, toolchain, stage, editable, cmake)
        targets = linked_targets(project, unlinked)
        record = _record(project, unlinked, targets)
        _announce(project, unlinked, targets, uses_cuda=bool(record))
        for target in targets:
            for step in target.generators:
                translate_once(step, unlinked.context, stage.folders)
        files = {}
        for target in targets:
            if target.output:
                with _naming_lacks(Planned(project, toolchain, stage, targets, unlinked.installs)):
                    builder.build(target)
            for path, name in target.files.items():
                if os.path.exists(stage.path(name)):  # Headers are optional.
                    files[path] = Path(stage.path(name))
        yield Built(files, unlinked.data, record)


@contextmanager
def _naming_lacks(planned: Planned) -> Iterator[None]:
    """Add what the toolkit lacks to a compiler's failure. cuwheel cannot read that one's output."""
    try:
        yield
    except CompileError as error:
        lines = []
        for lack in lacking_parts(planned):
            lines.append(f"the toolkit lacks {lack.part}, and {lack.needed_by}: {lack.remedy}")
        raise CompileError(error.message, "\n".join(lines) or error.hint) from None


def planned_by_setuptools(
    project: Project, toolchain: Toolchain
) -> tuple[Sequence[Module], list[CudaBuild], list[str], list[Lack]]:
    """Return a build's modules, record and sources, and what its toolkit lacks. Nothing runs."""
    refuse_impossible(project, toolchain)
    with unlinked_stage(project.root) as stage:
        cmake = CMakeInstalls(stage.cleanup, may_build=False)
        unlinked = ProjectTargets(project, toolchain, stage, editable=False, cmake=cmake)
        targets = linked_targets(project, unlinked)
        record = _record(project, unlinked, targets)
        _announce(project, unlinked, targets, uses_cuda=bool(record))
        lacks = lacking_parts(Planned(project, toolchain, stage, targets, unlinked.installs))
    sources = []
    for target in targets:
        sources += [source.subject for source in target.sources]
    return unlinked.modules, record, sources, lacks


def _record(project: Project, unlinked: ProjectTargets, targets: list[Target]) -> list[CudaBuild]:
    """Return the build record: one entry, or none for a build without CUDA."""
    toolkit = unlinked.context.toolchain.toolkit
    if not (toolkit and project.builds_binaries and asks_for_cuda(project)):
        return []
    return [CudaBuild(toolkit.release, _archs(unlinked, targets).names)]


def _archs(unlinked: ProjectTargets, targets: list[Target]) -> Archs:
    """Return the archs of the targets, or else those that CMake is given."""
    toolchain = unlinked.context.toolchain
    archs = built_archs(toolchain, targets)
    return toolchain.archs if unlinked.installs and not archs.names else archs


def _announce(
    project: Project, unlinked: ProjectTargets, targets: list[Target], uses_cuda: bool
) -> None:
    """Say which CUDA and which PyTorch a build is for."""
    toolchain = unlinked.context.toolchain
    lines = []
    if uses_cuda:
        archs = _archs(unlinked, targets)
        notices = build_notices(toolchain, targets, archs)
        lines += cuda_announcements(toolchain, archs, unlinked.left_out, notices)
    elif unlinked.is_cpu_build:
        lines.append(cpu_notice(unlinked, why_no_toolkit_is_wanted(project)))
    for line in lines + torch_announcements(toolchain):
        say(line)


def complete_wheel(project: Project, toolchain: Toolchain, base_wheel: Path, folder: Path) -> None:
    """Write setuptools' wheel again, with the built files and the build record."""
    with (
        built_by_setuptools(project, toolchain, Distribution(), editable=False) as built,
        rewrite_wheel(base_wheel, folder, date=wheel_date()) as draft,
    ):
        packed = {path: draft.spool.pack_file(file) for path, file in built.files.items()}
        binaries = inspect_paths(built.files)
        record = complete_draft(draft, project, packed, built.generated, binaries, built.record)
        if os.name == "nt":
            add_dll_search(draft, record)
