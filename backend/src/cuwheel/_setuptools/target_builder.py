"""Compile and link targets with setuptools' own compiler, nvcc and PyTorch's build code."""

import re
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from setuptools import Distribution, Extension, errors

from cuwheel._build.other_systems import compiles
from cuwheel._build.other_systems.adapted_flags import for_this_system, libraries_for_msvc
from cuwheel._build.other_systems.compiles import Compile
from cuwheel._build.other_systems.unlinked_stage import UnlinkedStage
from cuwheel._console.messages import say
from cuwheel._engine.jobs import budget_for
from cuwheel._planner.device_code import has_lto, is_relocatable, joint_archs
from cuwheel._planner.link import shares_runtime
from cuwheel._planner.target import Kind, Target
from cuwheel._settings.model import Settings
from cuwheel._setuptools import msvc
from cuwheel._setuptools.build_ext import idle_build_ext
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel.errors import CompileError


class TargetBuilder:
    """Builds targets one after another, and the sources of each side by side."""

    def __init__(
        self,
        toolchain: Toolchain,
        settings: Settings,
        stage: UnlinkedStage,
        distribution: Distribution | None = None,
    ) -> None:
        self._command = idle_build_ext(distribution)
        self._compiler: Any = self._command.compiler
        self._is_msvc = self._compiler.compiler_type == "msvc"
        self.toolchain = msvc.with_msvc(toolchain, self._compiler) if self._is_msvc else toolchain
        if self._is_msvc:
            msvc.mention_lost_flags(settings)
        if self._is_msvc and toolchain.archs.names:
            msvc.check_msvc(self.toolchain, settings)
            msvc.check_paths_for_nvcc(self.toolchain, stage.project_root)
        self._settings = settings
        self._stage = stage
        self._objects: dict[str, str] = {}
        self._built: dict[str, str] = {}
        """The file by which each library is linked, by its target's name."""

    def build(self, target: Target) -> None:
        """Write a target's binary at its output, after those that it links."""
        if target.name in self._built or target.kind is Kind.FOLDER:
            return
        if target.prebuilt:
            self._built[target.name] = self._stage.path(target.prebuilt.file)
            return
        jobs = compiles.compiles_of(target, self.toolchain, self._stage)
        libraries = []
        for part in target.links:
            if part.kind is Kind.OBJECTS:
                jobs += compiles.compiles_of(part, self.toolchain, self._stage)
            elif part.files:  # The others stand in for libraries that PyTorch names by itself.
                self.build(part)
                libraries.append(part)
        for part in target.needs:
            self.build(part)
        try:
            self._link(target, self._compiled(target, jobs), libraries)
        except (errors.CompileError, errors.LinkError):
            raise CompileError(f"{target.subject} failed to build; the cause is above") from None

    def _compiled(self, target: Target, jobs: list[Compile]) -> Extension:
        """Return an extension with the target's objects, and with what PyTorch links."""
        extension = Extension(target.name, [])
        has_device_code = any(job.is_device_code for job in jobs)
        if target.supplied_symbols or (self.toolchain.for_rocm and has_device_code):
            from cuwheel._setuptools.torch_builder import TorchBuilder

            builder = TorchBuilder(self.toolchain, self._settings, self._stage, self._new_folder())
            cpp = [job for job in jobs if not job.path.endswith(".c")]  # PyTorch knows no C.
            builder.compile(extension, cpp, self._command.distribution)
            jobs = [job for job in jobs if job not in cpp]
        with ThreadPoolExecutor(budget_for(self._settings.jobs).steps) as pool:
            extension.extra_objects += pool.map(self._object, jobs)
        if self._needs_device_link(target):
            extension.extra_objects.append(self._device_link(target, extension.extra_objects))
        return extension

    def _object(self, job: Compile) -> str:
        """Compile a source, unless an earlier target had it with the same options."""
        if repr(job) in self._objects:
            return self._objects[repr(job)]
        folder = self._new_folder()
        if job.is_device_code:
            say(f"cuwheel: nvcc compiles {job.subject}")
            output = str(folder / f"device{self._compiler.obj_extension}")
            command = compiles.nvcc_command(job, output, self.toolchain, self._stage)
            msvc.run_tool(
                compiles.shortened(command, folder / "flags"), self.toolchain, job.subject
            )
        else:
            say(f"cuwheel: setuptools compiles {job.subject}")
            includes = [f"-I{each}" for each in job.include_dirs]
            flags = compiles.host_flags(job, self._stage) + compiles.macro_flags(job.options)
            (output,) = self._compiler.compile(
                [job.path],
                str(folder),
                extra_preargs=self._shortened(includes, folder / "includes"),
                extra_postargs=self._shortened(flags, folder / "flags"),
            )
        self._objects[repr(job)] = output
        return output

    def _needs_device_link(self, target: Target) -> bool:
        if self.toolchain.toolkit is None:
            return False
        if target.links_relocatable:
            return True
        return any(is_relocatable(options) for options in target.device_options)

    def _device_link(self, target: Target, objects: Sequence[str]) -> str:
        """Link the relocatable GPU code of the objects and of static libraries into one object."""
        folder = self._new_folder()
        options = target.device_options
        output = str(folder / f"device-link{self._compiler.obj_extension}")
        command = [*compiles.nvcc_start(self.toolchain), "-dlink", "-Wno-deprecated-gpu-targets"]
        command += joint_archs(self.toolchain, options).flags
        command += compiles.own_nvcc_flags(target.options, self._stage)
        if any(has_lto(each) for each in options) and not has_lto(target.options):
            command.append("-dlto")
        for name in (*target.options.libraries, "cudadevrt"):
            file = self._compiler.library_filename(name)
            for library_dir in self._library_dirs(target):
                path = Path(library_dir, file)
                if path.is_file():
                    command.append(path.as_posix())
                    break
        command += [Path(name).as_posix() for name in objects]
        command += ["-o", output]
        msvc.run_tool(compiles.shortened(command, folder / "flags"), self.toolchain, target.subject)
        return output

    def _link(self, target: Target, extension: Extension, own: Sequence[Target]) -> None:
        options = target.options
        folder = self._new_folder()
        output = self._stage.path(target.output)
        objects = extension.extra_objects
        inputs = [self._built[library.name] for library in own]
        names = []
        for name in self._libraries(target, extension):
            path = self.toolchain.toolkit.library(name) if self.toolchain.toolkit else None
            if path and path.suffix == ".dll":
                scratch = self._stage.temporary
                inputs.append(msvc.import_library(path, scratch, self.toolchain, self._compiler))
            elif path:
                inputs.append(str(path))
            else:
                names.append(name)
        self._built[target.name] = output
        if self._is_msvc:
            flags = self._msvc_link_flags(target, objects, own, folder)
            flags += self._adapted(options.link_flags)
            # setuptools needs one object. The others may go into a response file.
            flags = self._shortened(objects[1:] + inputs + flags, folder / "flags")
            objects = objects[:1]
        else:
            # The link needs flags such as -fopenmp too. With -ffast-math, loading the binary
            # would change the floating-point mode of the whole process.
            for_both = [flag for flag in options.cxx_flags if "fast" not in flag]
            flags = self._adapted([*for_both, *options.link_flags])
            flags += [f"-Wl,-rpath,{each}" for each in target.run_paths]
            objects = objects + inputs
        self._compiler.link_shared_object(
            objects,
            output,
            libraries=names,
            library_dirs=[*self._library_dirs(target), *extension.library_dirs],
            extra_preargs=["-Wl,--no-as-needed"] if own and sys.platform == "linux" else [],
            extra_postargs=flags,
            target_lang="c++",
        )

    def _libraries(self, target: Target, extension: Extension) -> list[str]:
        """List the libraries to link by name: the settings', PyTorch's, the runtime, Python's."""
        names = [*target.options.libraries, *extension.libraries]
        if self._is_msvc:
            names = libraries_for_msvc(names, target.options.link_flags)
        toolkit = self.toolchain.toolkit
        if toolkit and "cudart" not in names:
            is_shared = shares_runtime(self.toolchain, target.options)
            runtime = "cudart" if is_shared else "cudart_static"
            if toolkit.library(runtime):
                names.append(runtime)
        elif "cudart_static" in names:
            names.remove("cudart_static")
        if self._needs_device_link(target):
            names.append("cudadevrt")
        extension.libraries = list(dict.fromkeys(names))
        return list(self._command.get_libraries(extension))

    def _msvc_link_flags(
        self, target: Target, objects: list[str], own: Sequence[Target], folder: Path
    ) -> list[str]:
        """Say what a binary exports, and have it load its libraries even if it calls none."""
        # NVIDIA's static libraries ask for the static C runtime, and do as well with Python's.
        flags = ["/NODEFAULTLIB:LIBCMT", f"/IMPLIB:{folder / 'exports.lib'}"]
        for library in own:
            if not library.prebuilt:
                flags.append(f"/INCLUDE:__imp_{_marker(library)}")
        if target.kind is Kind.EXTENSION:
            return [*flags, f"/EXPORT:PyInit_{target.name.rpartition('.')[2]}"]
        marker = self._stage.write(
            f"{_marker(target)}.c", f"void {_marker(target)}() {{}}".encode()
        )
        job = Compile(self._stage.path(marker), f"{target.name} (marker)", target.options, ())
        objects.append(self._object(job))
        definition = folder / "exports.def"
        if target.sources:
            msvc.write_exports(objects, definition, self.toolchain)
        else:  # It is a library's short name, and hands on that library's functions.
            theirs = Path(self._built[own[0].name]).with_suffix(".def").read_text("utf-8")
            definition.write_text(re.sub(r"(?m)^.*\sDATA$", "", theirs), "utf-8")
        self._built[target.name] = str(folder / "exports.lib")
        return [*flags, f"/DEF:{definition}"]

    def _library_dirs(self, target: Target) -> list[str]:
        folders: list[str] = []
        for name in target.options.library_dirs:
            folders += self._stage.folders(name)
        toolkit = self.toolchain.toolkit
        if toolkit:
            folders += [str(each) for each in toolkit.library_dirs]
        return folders

    def _adapted(self, flags: Sequence[str]) -> list[str]:
        """Return flags with real paths, as this system's linker takes them."""
        return for_this_system(self._stage.with_real_paths(flag) for flag in flags)

    def _shortened(self, words: list[str], file: Path) -> list[str]:
        return msvc.in_response_file(words, file) if self._is_msvc else words

    def _new_folder(self) -> Path:
        """Make a folder with a short path, since setuptools repeats a source's path below it."""
        return Path(tempfile.mkdtemp(prefix="", dir=self._stage.temporary))


def _marker(library: Target) -> str:
    """Name a function that only this DLL has."""
    return "cuwheel_" + re.sub(r"\W", "_", library.name, flags=re.ASCII)
