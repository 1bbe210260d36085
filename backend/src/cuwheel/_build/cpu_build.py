"""Choose what a build with no CUDA toolkit can make."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cuwheel._bindings.binding import Module
from cuwheel._bindings.placeholders import as_written, has_placeholder
from cuwheel._project import causes
from cuwheel._project.project import Project
from cuwheel._settings.model import BuildOptions, Settings
from cuwheel._toolchain.parts import is_nvidia_library
from cuwheel.errors import ProjectError


class CpuSelection(NamedTuple):
    """The modules and libraries of a CPU build, and its settings."""

    modules: list[Module]
    settings: Settings
    left_out: list[str]
    """A line for each module, library or group of sources that it does without."""


def select_for_cpu(project: Project, settings: Settings) -> CpuSelection:
    """Drop the modules that need CUDA, and the device code of those that are ``host-only``."""
    kept: list[Module] = []
    left_out: list[str] = []
    absent_libraries: set[str] = set()
    for core in project.cmake_cores:
        if core.table.without_cuda == "skip":
            left_out.append(f'the CMake core {core.name}: it has without-cuda = "skip"')
            for name in (core.name, *core.table.targets):
                absent_libraries |= {name, f"{core.package}.{name}"}

    def is_absent(library: str) -> bool:
        is_own = library in settings.shared_libraries
        return library in absent_libraries or (not is_own and is_nvidia_library(library))

    def without_absent(options: BuildOptions) -> BuildOptions:
        present = [name for name in options.libraries if not is_absent(name)]
        return replace(options, libraries=tuple(present))

    for module in project.compiled:
        device_code = module.device_files(settings)
        lacking = [name for name in _own_libraries(project, module) if is_absent(name)]
        if module.table.without_cuda == "host-only":
            host_part = _host_part(module, device_code)
            kept.append(replace(host_part, table=without_absent(module.table)))
            dropped = [as_written(file) for file in device_code] + lacking
            if dropped:
                left_out.append(f"of {module.name}: {causes.listing(dropped)}")
            continue
        why = _why_skipped(module, device_code, lacking)
        if not why:
            kept.append(module)
            continue
        left_out.append(f"{module.name}: {why}")
        if module.binding.is_library:
            absent_libraries.add(module.name)
    # An absent library in the project's own `libraries` skips no module: few may use it.
    return CpuSelection(kept, replace(settings, options=without_absent(settings.options)), left_out)


def _own_libraries(project: Project, module: Module) -> tuple[str, ...]:
    """List the libraries that a module's table or its own file names."""
    if has_placeholder(module.file) or not module.binding.translates(module.file):
        return module.table.libraries
    return module.table.libraries + module.binding.options_in(project.root / module.file).libraries


def _why_skipped(module: Module, device_code: Sequence[object], lacking: Sequence[str]) -> str:
    if module.table.without_cuda == "skip":
        return 'it has without-cuda = "skip"'
    if device_code or module.binding.always_cuda:
        return "it has device code"
    return f"it links {causes.listing(lacking)}" if lacking else ""


def _host_part(module: Module, device_code: Sequence[object]) -> Module:
    files = [file for file in module.files if file not in device_code]
    loses_its_own = module.file in device_code and not module.binding.is_library
    if not files or loses_its_own or module.binding.always_cuda:
        raise ProjectError(
            f"{module.key}.without-cuda: {module.name} cannot be built without "
            f"{as_written(module.file)}",
            'give "skip", or set cu-as-cpp = true under [tool.cuwheel.cpu]',
        )
    return replace(module, file=files[0], sources=tuple(files[1:]))
