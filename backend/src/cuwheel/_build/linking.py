"""Link a project's targets with its own shared libraries, so that each finds what it loads."""

from dataclasses import replace

from cuwheel._planner.target import Kind, Target
from cuwheel._settings.model import BuildOptions
from cuwheel._scan.source_rule import EDITABLE_MARK
from cuwheel._toolchain.parts import is_nvidia_library
from cuwheel._bindings.binding import BuildContext
from cuwheel._torch.extension import Torch
from cuwheel._build import run_paths
from cuwheel._build.targets import ProjectTargets
from cuwheel._project.project import Project
from cuwheel._bindings.shared_library import with_short_name

_SHARED_RUNTIME = BuildOptions(libraries=("cudart",))


def linked_targets(project: Project, unlinked: ProjectTargets) -> list[Target]:
    """Return the targets as the planner takes them, with their libraries and run paths."""
    build = unlinked.context
    libraries: dict[str, Target] = {}
    others = []
    sharing = _libraries_on_torchs_runtime(build)
    for module, target in zip(unlinked.modules, unlinked.targets, strict=True):
        if module.name in sharing:
            target = replace(target, options=target.options.extended(_SHARED_RUNTIME))
        if target.kind is not Kind.FOLDER:
            target = _with_libraries(target, libraries, unlinked)
            target = run_paths.with_run_paths(target, project, build)
        if target.kind is Kind.SHARED_LIBRARY:
            libraries[module.name] = target
        elif target.kind is Kind.EXTENSION and build.editable:
            others.append(_marked(target))
        else:
            others.append(target)
    loaded = {part.name for target in (*libraries.values(), *others) for part in target.links}
    named = (
        with_short_name(each, each.name in loaded, build.editable) for each in libraries.values()
    )
    return [*(target for targets in named for target in targets), *others]


def _libraries_on_torchs_runtime(build: BuildContext) -> set[str]:
    """Name the libraries with CUDA code whose errors a module may hand to PyTorch's check.

    Each static runtime has a last error of its own, which that check would neither see nor clear.
    """
    locate, settings = build.stage.path, build.settings
    names = set()
    for module in build.modules if build.toolchain.toolkit else ():
        if module.binding is not Torch or not Torch.use_in(module, locate, settings).calls_cuda:
            continue
        for library in build.libraries_of(module):
            included = library.code(locate, settings).included_names()
            if library.needs_nvcc(settings) or any("cuda" in name for name in included):
                names.add(library.name)
    return names


def _with_libraries(target: Target, built: dict[str, Target], unlinked: ProjectTargets) -> Target:
    """Link the project's libraries that a target names, and those that they link."""
    direct = [built[name] for name in target.options.libraries if name in built]
    inherited = (part for each in direct for part in each.links if part.kind is Kind.SHARED_LIBRARY)
    links = {part.name: part for part in (*direct, *inherited)}
    rest = tuple(
        name for name in target.options.libraries if name not in unlinked.settings.shared_libraries
    )
    if unlinked.is_cpu_build:  # A .pxd may bring one in.
        rest = tuple(name for name in rest if not is_nvidia_library(name))
    options = replace(target.options, libraries=rest)
    return replace(target, options=options, links=(*target.links, *links.values()))


def _marked(target: Target) -> Target:
    """Mark an editable install's binary, and leave out its generated headers."""
    soname = BuildOptions(link_flags=(f"-Wl,-soname,{EDITABLE_MARK}{target.name}",))
    # A module that is built as a package needs all that is in it.
    package = target.name.replace(".", "/")
    is_package = f"{package}/__init__.py" in target.files
    files = {
        path: name for path, name in target.files.items() if is_package or name == target.output
    }
    return replace(target, options=target.options.extended(soname), files=files)
