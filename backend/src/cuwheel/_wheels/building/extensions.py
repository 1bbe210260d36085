"""Plan the steps of Cython and pybind11 modules."""

import os
import sysconfig
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from cuwheel._core.engine.stage import WORK_DIR, plain_name
from cuwheel._core.engine.step import Step
from cuwheel._core.engine.store import digest_of
from cuwheel._core.planner.compile import BINDING_RANK, host_step, nvcc_step
from cuwheel._core.planner.cython import Cython, installed_folder
from cuwheel._core.planner.link import device_link_step, link_step
from cuwheel._core.planner.module_plan import ModulePlan
from cuwheel._core.planner.workspace import Workspace
from cuwheel._core.settings.model import BuildOptions
from cuwheel._core.source_rule import Binding
from cuwheel._wheels.building import run_paths
from cuwheel._wheels.building.dependencies import FOLDER, Dependencies, Reach
from cuwheel._wheels.project.modules import Module
from cuwheel._wheels.project.project import Project
from cuwheel.errors import ProjectError

EDITABLE_MARK = "cuwheel-editable."
"""In each binary that an editable install puts into the tree, so that a later one may remove it."""

_LONGEST_NAME = 60
_GENERATED = f"{WORK_DIR}/generated"
# Cython's code assumes that signed integers wrap, as they do under CPython's own flags.
_CYTHON_OPTIONS = BuildOptions(cxx_flags=("-fwrapv",))
_PYBIND11_OPTIONS = BuildOptions(cxx_flags=("-fvisibility=hidden",))


class ExtensionPlanner:
    def __init__(self, project: Project, workspace: Workspace, editable: bool) -> None:
        self._project = project
        self._workspace = workspace
        self._editable = editable
        self._cython: Cython | None = None
        self._dependencies = Dependencies(project, workspace)
        self._reaches: dict[str, Reach] = {
            module.name: self._dependencies.reach_of(module, self._user_dirs(module))
            for module in project.modules
            if module.binding is Binding.CYTHON
        }
        # Any source may include the header of a `cdef public` or `api` declaration.
        self._header_makers = tuple(
            self._translation(name) for name, reach in self._reaches.items() if reach.exports_header
        )

    def close(self) -> None:
        if self._cython:
            self._cython.close()

    def options_for(self, module: Module) -> BuildOptions:
        """The settings, after the folders that are on every module's include path."""
        folders = (*map(os.path.dirname, self._header_makers), *map(str, module.include_dirs))
        options = BuildOptions(include_dirs=folders)
        options = options.extended(self._workspace.settings.options_for(module.name))
        if reach := self._reaches.get(module.name):
            options = options.extended(reach.options)
        return options.extended(BuildOptions(include_dirs=(FOLDER,)))

    def plan(self, module: Module) -> ModulePlan:
        workspace = self._workspace
        options = self.options_for(module).extended(self._python_options(module))
        steps, files = [], {}
        if module.binding is Binding.CYTHON:
            steps.append(self._cython_step(module, options))
            binding_source, binding_options = steps[0].name, _CYTHON_OPTIONS.extended(options)
            files = {
                name.removeprefix(f"{_GENERATED}/"): name for name in steps[0].optional_outputs
            }
        else:
            options = _PYBIND11_OPTIONS.extended(options)
            binding_source, binding_options = workspace.stage.name_of(module.file), options
        binding = host_step(
            workspace,
            binding_source,
            f"{WORK_DIR}/objects/{module.name}.o",
            binding_options,
            subject=_subject(module, module.file),
            rank=BINDING_RANK,
            after=self._header_makers,
        )
        compiled = [binding, *(self._compile(module, each, options) for each in module.sources)]
        if options.rdc and (device_code := [s.name for s in compiled if s.tool == "nvcc"]):
            output = f"{WORK_DIR}/objects/{module.name}-device-link.o"
            compiled.append(device_link_step(workspace, device_code, output, options, module.name))
        limited = workspace.settings.limited_api
        suffix = ".abi3.so" if limited else sysconfig.get_config_var("EXT_SUFFIX")
        binary = module.name.replace(".", "/") + suffix
        shared = run_paths.shared_libraries(workspace, options)
        if self._editable:
            soname = f"-Wl,-soname,{EDITABLE_MARK}{module.name}"
            options, files = options.extended(BuildOptions(link_flags=(soname,))), {}
        link = link_step(
            workspace,
            [step.name for step in compiled],
            f"{WORK_DIR}/binaries/{binary}",
            options,
            subject=module.name,
            module_name=module.name,
            cuda_run_paths=self._run_paths(module, shared),
            plain_c=all(step.tool == "cc" for step in compiled),
        )
        return ModulePlan([*steps, *compiled, link], {binary: link.name, **files}, list(shared))

    def _user_dirs(self, module: Module) -> tuple[str, ...]:
        given = self._workspace.settings.options_for(module.name).include_dirs
        return tuple(map(self._workspace.stage.name_of, given))

    def _translation(self, module_name: str) -> str:
        suffix = ".c" if self._reaches[module_name].language == "c" else ".cpp"
        return f"{_GENERATED}/{module_name.replace('.', '/')}{suffix}"

    def _python_options(self, module: Module) -> BuildOptions:
        workspace = self._workspace
        folders, limited = workspace.python_include_dirs, workspace.settings.limited_api
        if module.binding is Binding.PYBIND11:
            if limited:
                raise ProjectError(
                    f"{module.file}: pybind11 does not support Python's limited API",
                    "unset `limited-api`, or bind this module with Cython",
                )
            folders += (
                workspace.stage.mount("pybind11", installed_folder("pybind11") / "include"),
            )
        defines = ("Py_LIMITED_API=0x{:02X}{:02X}0000".format(*limited),) if limited else ()
        return BuildOptions(include_dirs=folders, defines=defines)

    @cached_property
    def _versioned_pxds(self) -> list[str]:
        files = (file for own in self._project.files.values() for file in own)
        return [str(file) for file in files if ".cython-" in file.name]

    def _cython_step(self, module: Module, options: BuildOptions) -> Step:
        self._cython = self._cython or Cython(self._workspace)
        return self._cython.step(
            self._workspace.stage.name_of(module.file),
            self._translation(module.name),
            options,
            subject=_subject(module, module.file),
            module_name=module.name,
            include_path=[*self._dependencies.search_path, *self._user_dirs(module)],
            versioned_pxds=self._versioned_pxds,
        )

    def _compile(self, module: Module, file: Path, options: BuildOptions) -> Step:
        source = self._workspace.stage.name_of(file)
        # With a digest of its path, so that op.cu and sub/op.cu never meet.
        unique = f"{plain_name(file.name)[:_LONGEST_NAME]}-{digest_of(os.fsencode(source))[:12]}"
        output = f"{WORK_DIR}/objects/{module.name}-{unique}.o"
        make = nvcc_step if file.suffix == ".cu" else host_step
        subject = _subject(module, file)
        return make(
            self._workspace, source, output, options, subject=subject, after=self._header_makers
        )

    def _run_paths(self, module: Module, libraries: dict[str, Path]) -> Sequence[str]:
        if not libraries:
            return ()
        major = self._workspace.toolkit.major
        if self._editable:
            return run_paths.editable_run_paths(libraries, self._project.root, major)
        return run_paths.wheel_run_paths(libraries, module.name, major)


def _subject(module: Module, file: Path) -> str:
    """The path from the top package's folder, which is short and still unique."""
    top = module.file.parents[module.name.count(".") - 1]
    return str(file.relative_to(top) if file.is_relative_to(top) else file)
