"""A PyTorch extension: a package with a loader, and a binary for each PyTorch release."""

import os
from dataclasses import replace
from functools import cached_property

from cuwheel._bindings.binding import BINARIES_DIR, Binding, Module
from cuwheel._bindings.shared_library import unique_file_name
from cuwheel._planner.link import shares_runtime
from cuwheel._planner.shared_gpu_code import with_gpu_library
from cuwheel._planner.target import Kind, Rank, SourceFile, Target
from cuwheel._scan.sources import Locate, SourceCode
from cuwheel._settings.model import BuildOptions, Settings
from cuwheel._settings.values import TorchRelease
from cuwheel._toolchain.parts import is_nvidia_library
from cuwheel._torch.exports import known_exports
from cuwheel._torch.extension.load_library import (
    code_with_load_library,
    is_looked_for,
    with_loadable_file,
)
from cuwheel._torch.extension.loader import Needs, binary_stem, torch_loader
from cuwheel._torch.extension.reading import Entry, TorchUse, is_torch_module, torch_use
from cuwheel._torch.options import linked_with_torch, torch_options, without_release_in_paths
from cuwheel.errors import ProjectError

# The entry point is a weak symbol, so that a project's own wins.
_EMPTY_MODULE = """\
#include <Python.h>
static PyModuleDef_Slot slots[] = {{
#ifdef Py_GIL_DISABLED
    {{Py_mod_gil, Py_MOD_GIL_NOT_USED}},
#endif
    {{0, nullptr}}}};
static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{name}", nullptr, 0, nullptr, slots}};
#ifdef _MSC_VER
#pragma comment(linker, "/alternatename:PyInit_{name}=PyInit_{name}_by_default")
extern "C" PyObject* PyInit_{name}_by_default() {{
#else
extern "C" __attribute__((weak, visibility("default"))) PyObject* PyInit_{name}() {{
#endif
  return PyModuleDef_Init(&definition);
}}
"""


class Torch(Binding):
    """Gives a module what ``torch.utils.cpp_extension`` gives it."""

    name = "torch"

    @classmethod
    def claims(cls, module: Module, code: SourceCode, options: BuildOptions) -> bool:
        """Take what includes PyTorch's headers, which bring their own pybind11."""
        return is_torch_module(module, code, options)

    @classmethod
    def use_in(cls, module: Module, locate: Locate, settings: Settings) -> TorchUse:
        """Read how a module uses PyTorch."""
        options = module.options_with(settings)
        return torch_use(module, module.code(locate, settings), options, bool(settings.limited_api))

    @classmethod
    def requirements(cls, module: Module, locate: Locate, settings: Settings) -> tuple[str, ...]:
        """Ask for the reader of signatures, where the binding is generated."""
        is_generated = cls.use_in(module, locate, settings).entry is Entry.GENERATED
        return ("pyelftools>=0.31",) if is_generated else ()

    def target(self, module: Module, options: BuildOptions, after: tuple[str, ...]) -> Target:
        """Return the binary for the toolchain's PyTorch, with the loader."""
        toolchain, stage = self.build.toolchain, self.build.stage
        use = self._use_with_libraries(module)
        self._refuse_impossible(module, use)
        releases = self._releases(module, use)
        needs = self._needs(module, use)
        binary = f"{module.path}/{binary_stem(releases[0])}{self.binary_suffix}"
        output = f"{BINARIES_DIR}/{binary}"
        target = Target(
            name=module.name,
            kind=Kind.EXTENSION,
            output=output,
            sources=self._sources(module, use, options),
            options=options,
            after=after,
            files={binary: output, **torch_loader(module, self.build, releases, needs)},
            torch_exports=known_exports(toolchain.require_torch(), toolchain.machine),
            declared_in="" if module.by_rule else module.key,
        )
        target = self._with_gpu_code_apart(target, module, use, f"{module.path}/")
        if use.entry is Entry.GENERATED:
            # Not at the top: every build reads this table, and few need the generator.
            from cuwheel._kernels.pytorch.bound_module import with_generated_binding

            target = with_generated_binding(target, toolchain, stage)
        if is_looked_for(module, self._code_with_load_library):
            if os.name == "nt":  # There the module is the one binary, as PyTorch would build it.
                target = replace(target, files={module.path + self.binary_suffix: output})
            else:
                target = with_loadable_file(target, module, self, releases, needs)
        return linked_with_torch(target, python=self._may_call_python(use))

    @cached_property
    def _code_with_load_library(self) -> str:
        return code_with_load_library(self.build)

    def _use_with_libraries(self, module: Module) -> TorchUse:
        """Read how a module uses PyTorch, itself and through the libraries that it links."""
        locate, settings = self.build.stage.path, self.build.settings
        use = self.use_in(module, locate, settings)
        for library in self.build.libraries_of(module):
            if issubclass(library.binding, Torch):
                use = use.linking(library.binding.use_in(library, locate, settings))
        return use

    def _releases(self, module: Module, use: TorchUse) -> list[str]:
        """Name the toolchain's release and the later ones; or, for the stable ABI, ``2.10+``."""
        if use.is_stable:
            return [f"{self._oldest_served(module, use)}+"]
        toolchain = self.build.toolchain
        return [str(each.release) for each in (toolchain.require_torch(), *toolchain.later_torches)]

    def _may_call_python(self, use: TorchUse) -> bool:
        return not (use.is_stable or self.build.settings.limited_api)

    def _with_gpu_code_apart(
        self, target: Target, module: Module, use: TorchUse, folder: str
    ) -> Target:
        """Return the target with its GPU code in a library, if several releases may share that."""
        toolchain = self.build.toolchain
        if use.is_stable or not toolchain.shares_gpu_code:
            return target
        file = unique_file_name(f"{module.name}.gpu_code", self.build.editable)
        return with_gpu_library(target, toolchain, folder + file)

    def _needs(self, module: Module, use: TorchUse) -> Needs:
        """Say what a module asks of the PyTorch that loads it, apart from its release."""
        toolchain, settings = self.build.toolchain, self.build.settings
        torch = toolchain.require_torch()
        is_tied = torch.is_snapshot and not use.is_stable
        snapshot = (torch.version, torch.commit) if is_tied else None
        if toolchain.toolkit is None:
            return Needs(snapshot, rocm=toolchain.for_rocm)
        parts = (module, *self.build.libraries_of(module))
        has_kernels = any(part.needs_nvcc(settings) for part in parts)
        options = module.options_with(settings)
        links_nvidia = any(is_nvidia_library(name) for name in options.libraries)
        needs_nvidia = has_kernels or links_nvidia or use.calls_cuda
        if needs_nvidia and torch.other_vendor:
            raise ProjectError(
                f"{module.name} is built for NVIDIA's GPUs, so it could never load under {torch}, "
                f"which is for {torch.other_vendor}",
                f"install a PyTorch for CUDA, or build for one with -C torch={torch.release}",
            )
        major = toolchain.toolkit.major
        # The stable ABI passes none of CUDA's structures, which differ between majors.
        passes_structures = (use.includes_cuda or has_kernels) and not use.is_stable
        brings_runtime = shares_runtime(toolchain, options)
        return Needs(
            snapshot,
            nvidia=needs_nvidia,
            cuda=major if passes_structures else None,
            runtime=major if use.calls_cuda or not brings_runtime else None,
        )

    def _sources(
        self, module: Module, use: TorchUse, given: BuildOptions
    ) -> tuple[SourceFile, ...]:
        toolchain, stage = self.build.toolchain, self.build.stage
        torch = toolchain.require_torch()
        name = module.name.rpartition(".")[2]
        newest = toolchain.later_torches[-1] if toolchain.later_torches else torch
        # A source that reads none of PyTorch's headers has one command under every release, so
        # the engine compiles it once.
        common = torch_options(torch, stage, name, "torch")
        common = common.extended(BuildOptions(cxx_flags=(f"-std={newest.cxx_standard}",)))
        given = BuildOptions(defines=self._macros(module, use)).extended(given)
        given = given.extended(self.python_api())
        sources = []
        for file in module.files:
            reads_torch = file in use.readers
            base = torch_options(torch, stage, name) if reads_torch else common
            if reads_torch and toolchain.shares_gpu_code and file.suffix == ".cu":
                base = base.extended(without_release_in_paths(torch))
            options = given if toolchain.by_setuptools else base.extended(given)
            (source,) = self.source_files(module, [file], options)
            if reads_torch:
                release = f"PyTorch {torch.release}"
                shown = f"{source.subject} for {release}"
                source = source._replace(shown_as=shown, rank=Rank.NVCC, compiled_for=release)
            sources.append(source._replace(options=source.options or options))
        if use.entry is Entry.EMPTY:
            entry = stage.write(f"torch-entry/{name}.cpp", _EMPTY_MODULE.format(name=name).encode())
            sources.append(SourceFile(entry, f"{module.name} (entry point)", self.python_api()))
        return tuple(sources)

    def _macros(self, module: Module, use: TorchUse) -> tuple[str, ...]:
        macros = [] if self.build.settings.limited_api else ["TORCH_API_INCLUDE_EXTENSION_H"]
        if use.is_stable and not use.target_version:
            major, minor = self._oldest_served(module, use)
            macros.append(f"TORCH_TARGET_VERSION=0x{major:02x}{minor:02x}000000000000")
        if use.is_stable and module.needs_nvcc(self.build.settings):
            macros.append("USE_CUDA")  # Or the headers would not declare the stream functions.
        return tuple(macros)

    def _oldest_served(self, module: Module, use: TorchUse) -> TorchRelease:
        """Return the release from which on a stable-ABI module runs."""
        toolchain = self.build.toolchain
        torch = toolchain.require_torch()
        if use.target_version and use.target_version > torch.release:
            raise ProjectError(
                f"{module.name}: its TORCH_TARGET_VERSION is {use.target_version}, which {torch} "
                "cannot serve",
                f'require "torch>={use.target_version}" and build with such a one, or lower it',
            )
        return use.target_version or toolchain.allowed_torches[0]

    def _refuse_impossible(self, module: Module, use: TorchUse) -> None:
        if self.build.toolchain.by_setuptools and use.entry is Entry.GENERATED:
            raise ProjectError(
                f"{module.name} has no binding, and cuwheel generates one for CUDA on Linux only",
                "bind its functions with PYBIND11_MODULE or TORCH_LIBRARY",
            )
        if self.build.toolchain.torch is None:
            raise ProjectError(
                f"{module.name} is a PyTorch extension, which only its generated sources show",
                f'set binding = "torch" under [{module.key}]',
            )
        if module.file.name.startswith("__init__."):
            raise ProjectError(
                f"{module.file}: a PyTorch extension cannot be a package's __init__", "rename it"
            )
        registering = "register its operators with TORCH_LIBRARY or STABLE_TORCH_LIBRARY"
        if use.entry in (Entry.PYBIND11, Entry.GENERATED) and self.build.settings.limited_api:
            raise ProjectError(
                f"{module.name}: passing tensors from Python does not fit Python's limited API",
                f"{registering}, or unset `limited-api`",
            )
        if use.entry is Entry.GENERATED and use.is_stable:
            raise ProjectError(
                f"{module.name} keeps to PyTorch's stable ABI, which binds no plain function",
                "register its operators with STABLE_TORCH_LIBRARY",
            )
