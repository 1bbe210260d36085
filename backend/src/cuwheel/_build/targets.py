"""Turn a project's modules and shared libraries into targets, and link them with one another."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cuwheel._bindings.binding import BuildContext, Module
from cuwheel._bindings.placeholders import GENERATED, GENERATED_DIR, with_site_folders
from cuwheel._bindings.shared_library import with_short_name
from cuwheel._bindings.staged_packages import PACKAGES_DIR, StagedPackages
from cuwheel._build import run_paths
from cuwheel._build.cmake.adoption import CMakeProducts, cmake_products
from cuwheel._build.cmake.installs import CMakeInstalls, Install
from cuwheel._build.completion import completed
from cuwheel._build.cpu_build import select_for_cpu
from cuwheel._build.for_gpus import select_for_gpus
from cuwheel._build.unity import with_unity
from cuwheel._build.variants import with_variants
from cuwheel._engine.stage import Stage
from cuwheel._planner.target import Kind, Target
from cuwheel._project.cmake_cores import CMakeCore
from cuwheel._project.project import Project
from cuwheel._scan.source_rule import EDITABLE_MARK
from cuwheel._settings.model import CPU, BuildOptions
from cuwheel._settings.values import CpuBuild
from cuwheel._toolchain.parts import RELOCATABLE_LIBRARIES, is_nvidia_library
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel._torch.extension import Torch

_SHARED_RUNTIME = BuildOptions(libraries=("cudart",))


class ProjectTargets:
    """What a toolchain can make of a project. Making one runs its generators and CMake."""

    def __init__(
        self,
        project: Project,
        toolchain: Toolchain,
        stage: Stage,
        editable: bool = False,
        cmake: CMakeInstalls | None = None,
    ) -> None:
        major = toolchain.settings_major
        project = project.for_major(major)
        modules, cores = project.compiled, project.cmake_cores
        settings = project.configuration.settings(major)
        self.is_cpu_build = major == CPU and settings.cpu_build is not CpuBuild.NEVER
        self.left_out: list[str] = []
        """What it does without, for want of a toolkit or of archs for its GPUs."""
        if self.is_cpu_build:
            modules, settings, self.left_out = select_for_cpu(project, settings)
            cores = [core for core in cores if core.table.without_cuda != "skip"]
        self.modules, self.settings, self.data = completed(
            project, modules, settings, toolchain, stage
        )
        self.installs: list[Install] = []
        self.from_cmake = CMakeProducts()
        if cmake and cores:
            defines = {core.name: _cmake_defines(core, toolchain, stage) for core in cores}
            self.installs = cmake.of(cores, defines, toolchain, self.settings)
            self.from_cmake = cmake_products(self.installs, project, stage, editable)
            self.data |= self.from_cmake.data
            options = self.settings.options.extended(self.from_cmake.options)
            self.settings = replace(self.settings, options=options)
        if toolchain.gpus:
            self.modules, self.left_out = select_for_gpus(
                self.modules, self.settings, toolchain, toolchain.gpus
            )
        packages = StagedPackages(project.root, project.packages, toolchain, stage)
        self.context = BuildContext(
            toolchain, stage, self.settings, packages, editable, self.modules
        )
        self.targets = _targets(self.modules, self.context)
        """One for each of ``modules``, not yet linked with the project's own libraries."""


def _cmake_defines(core: CMakeCore, toolchain: Toolchain, stage: Stage) -> dict[str, str]:
    """Return a table's ``defines`` with real paths for the placeholders."""
    python, major = toolchain.python, toolchain.package_major
    defines = {}
    for name, value in core.table.defines.items():
        value = value.replace(GENERATED, Path(stage.path(GENERATED_DIR)).resolve().as_posix())
        value = value.replace("{project}", core.root.as_posix())
        defines[name] = with_site_folders(value, python, major, f"{core.key}.defines")
    return defines


def _targets(modules: Sequence[Module], build: BuildContext) -> list[Target]:
    """Have each module's binding make its target."""
    bindings = {}
    header_sources = []
    for module in modules:
        if module.binding not in bindings:
            bindings[module.binding] = module.binding(build)
        # Any source may include a generated header, such as that of a `cdef api` declaration.
        source = bindings[module.binding].source_with_headers(module)
        if source:
            header_sources.append(source)
    header_dirs = [os.path.dirname(source) for source in header_sources]
    macros = ("CUWHEEL_WITH_CUDA",) if build.toolchain.settings_major != CPU else ()
    targets = []
    for module in modules:
        folders = (*header_dirs, *map(str, module.include_dirs))
        options = BuildOptions(include_dirs=folders, package_dirs=folders, defines=macros)
        options = options.extended(_common_options(module, build)).extended(module.table)
        options = options.extended(BuildOptions(include_dirs=(PACKAGES_DIR,)))
        targets.append(bindings[module.binding].target(module, options, tuple(header_sources)))
    return targets


def _common_options(module: Module, build: BuildContext) -> BuildOptions:
    """Return the project's options; for a shared library, without the project's own libraries."""
    common, own = build.settings.options, build.settings.shared_libraries
    if not module.binding.is_library:
        return common
    return replace(common, libraries=tuple(name for name in common.libraries if name not in own))


def linked_targets(project: Project, unlinked: ProjectTargets) -> list[Target]:
    """Return the targets as the planner takes them, with their libraries and run paths."""
    build = unlinked.context
    libraries: dict[str, Target] = {}
    others = []
    sharing = _on_torchs_runtime(build)
    for name, target in unlinked.from_cmake.libraries.items():
        target = _with_libraries(target, libraries, unlinked)
        libraries[name] = run_paths.with_run_paths(target, project, build)
    for module, target in zip(unlinked.modules, unlinked.targets, strict=True):
        target = with_unity(with_variants(target, build.stage), module, build.stage)
        if module.name in sharing:
            target = replace(target, options=target.options.extended(_SHARED_RUNTIME))
        if target.kind is not Kind.FOLDER:
            target = _with_libraries(target, libraries, unlinked)
            target = run_paths.with_run_paths(target, project, build)
        if target.kind is Kind.SHARED_LIBRARY:
            libraries[module.name] = target
        elif target.kind is Kind.EXTENSION and build.editable:
            others.append(_for_editable_install(target))
        else:
            others.append(target)
    loaded: set[str] = set()
    for target in (*libraries.values(), *others):
        loaded.update(part.name for part in target.links)
    named: list[Target] = []
    for library in libraries.values():
        named += with_short_name(library, library.name in loaded, build.editable)
    if unlinked.data:
        others.append(Target("generated files", Kind.FOLDER, files=unlinked.data))
    return named + others


def _on_torchs_runtime(build: BuildContext) -> set[str]:
    """Name the binaries that must link the shared CUDA runtime, as PyTorch does.

    One binary may launch a kernel, and another have PyTorch check for errors. A static runtime has
    a last error of its own, which that check would neither see nor clear.
    """
    locate, settings = build.stage.path, build.settings
    names: set[str] = set()
    if not build.toolchain.toolkit:
        return names
    for module in build.modules:
        if module.binding is not Torch:
            continue
        parts = [module, *build.libraries_of(module)]
        checking = []
        for part in parts:
            if issubclass(part.binding, Torch) and Torch.use_in(part, locate, settings).calls_cuda:
                checking.append(part.name)
        for part in parts:
            # A binary that only checks its own calls gets the shared runtime when it is linked.
            if checking and checking != [part.name]:
                included = part.code(locate, settings).included_names()
                if part.needs_nvcc(settings) or any("cuda" in name for name in included):
                    names.add(part.name)
    return names


def _by_linkable_name(libraries: dict[str, Target], unlinked: ProjectTargets) -> dict[str, Target]:
    """Return the libraries, with CMake's also under its own names: ``core`` for libcore.so."""
    by_name = dict(libraries)
    for name, library in unlinked.from_cmake.libraries.items():
        if name in by_name:
            leaf = Path(library.name).stem.removeprefix("lib")
            by_name.setdefault(leaf, by_name[name])
    return by_name


def _with_libraries(
    target: Target, libraries: dict[str, Target], unlinked: ProjectTargets
) -> Target:
    """Link the project's libraries that a target names, and those that they link.

    Only others' libraries stay in its ``libraries`` option, and become ``-l`` flags.
    """
    from_cmake = unlinked.from_cmake
    built = _by_linkable_name(libraries, unlinked)
    direct = [built[name] for name in target.options.libraries if name in built]
    links = {library.name: library for library in direct}
    for library in direct:
        for part in library.links:
            if part.kind is Kind.SHARED_LIBRARY and part.files:
                links[part.name] = part
    # A `# distutils: libraries` may call pkg.core just `core`, as it did under setup.py.
    short_names = {name.rpartition(".")[2] for name in target.options.libraries if name in built}
    # A .pxd may bring one of NVIDIA's into a CPU build. PyTorch for ROCm loads AMD's by itself.
    is_without_nvidia = unlinked.is_cpu_build or unlinked.context.toolchain.for_rocm
    rest = []
    for name in target.options.libraries:
        is_own = name in built or name in short_names or name in unlinked.settings.shared_libraries
        is_absent = is_without_nvidia and is_nvidia_library(name)
        if not is_own and not is_absent:
            rest.append(name)
    if from_cmake.cuda_archives.intersection(rest):
        rest.append("cudart_static")  # So nvcc links it, with the runtime that the settings choose.
    relocatable = RELOCATABLE_LIBRARIES | from_cmake.relocatable_archives
    return replace(
        target,
        options=replace(target.options, libraries=tuple(rest)),
        links=(*target.links, *links.values()),
        links_relocatable=any(name in relocatable for name in rest),
    )


def _for_editable_install(target: Target) -> Target:
    """Mark an editable install's binary, and leave out its generated headers."""
    soname = BuildOptions(link_flags=(f"-Wl,-soname,{EDITABLE_MARK}{target.name}",))
    # A module that is built as a package needs all that is in it.
    package = target.name.replace(".", "/")
    is_package = f"{package}/__init__.py" in target.files
    files = {}
    for path, name in target.files.items():
        if is_package or name == target.output:
            files[path] = name
    return replace(target, options=target.options.extended(soname), files=files)
