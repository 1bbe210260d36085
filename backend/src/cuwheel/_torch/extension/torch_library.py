"""A shared library of the project's that uses PyTorch, and so has a binary for each release."""

from collections.abc import Sequence
from dataclasses import replace

from cuwheel._bindings.binding import BINARIES_DIR, Module, libraries_linked
from cuwheel._bindings.c_api import CApi
from cuwheel._bindings.pybind11 import Pybind11
from cuwheel._bindings.shared_library import unique_file_name
from cuwheel._planner.target import Kind, Target
from cuwheel._scan.sources import Locate
from cuwheel._settings.model import BuildOptions, Settings
from cuwheel._settings.tables import spelled
from cuwheel._torch.exports import known_exports
from cuwheel._torch.extension import Torch
from cuwheel._torch.extension.loader import binary_stem
from cuwheel._torch.extension.reading import Entry, TorchUse, is_torch_module
from cuwheel._torch.options import linked_with_torch
from cuwheel.errors import ProjectError


class TorchLibrary(Torch):
    """Only a PyTorch module can load such a library: the module's loader picks the release."""

    name = "shared library with PyTorch"
    is_row = False
    is_library = True

    @classmethod
    def use_in(cls, module: Module, locate: Locate, settings: Settings) -> TorchUse:
        """Read how a library uses PyTorch. It needs no entry point."""
        return super().use_in(module, locate, settings)._replace(entry=Entry.OWN)

    def target(self, module: Module, options: BuildOptions, after: tuple[str, ...]) -> Target:
        """Return the library for the toolchain's PyTorch, with the release in its name."""
        toolchain, editable = self.build.toolchain, self.build.editable
        use = self._use_with_libraries(module)
        self._refuse_impossible(module, use)
        stem = binary_stem(self._releases(module, use)[0])
        folder, slash, _ = module.path.rpartition("/")
        soname = unique_file_name(f"{module.name}.{stem}", editable)
        path = folder + slash + soname
        options = BuildOptions(link_flags=(f"-Wl,-soname,{soname}",)).extended(options)
        target = Target(
            name=path,
            kind=Kind.SHARED_LIBRARY,
            output=f"{BINARIES_DIR}/{path}",
            sources=self._sources(module, use, options),
            options=options,
            after=after,
            files={path: f"{BINARIES_DIR}/{path}"},
            torch_exports=known_exports(toolchain.require_torch(), toolchain.machine),
            declared_in=module.key,
        )
        target = self._with_gpu_code_apart(target, module, use, folder + slash)
        return linked_with_torch(target, python=self._may_call_python(use))


def with_torch_libraries(
    libraries: Sequence[Module], modules: Sequence[Module], locate: Locate, settings: Settings
) -> tuple[list[Module], list[Module]]:
    """Give PyTorch's binding to the libraries that use it, and to all that links one of those.

    Each library must come after those that it links.
    """
    bound_libraries: list[Module] = []
    for library in libraries:
        links_one = _first_with_torch(library, bound_libraries, settings)
        if links_one or _uses_torch(library, locate, settings):
            library = replace(library, binding=TorchLibrary)
        bound_libraries.append(library)

    bound_modules = []
    for module in modules:
        linked = _first_with_torch(module, bound_libraries, settings)
        if linked and module.binding not in (Torch, CApi, Pybind11):
            raise ProjectError(
                f"{module.name} links {linked.name}, which uses PyTorch and so has a binary for "
                f"each release; a {module.binding.name} module cannot choose among those",
                "link it from a C++ module, or move what this one needs into another library",
            )
        bound_modules.append(replace(module, binding=Torch) if linked else module)
    return bound_libraries, bound_modules


def refuse_unlinked(
    libraries: Sequence[Module], modules: Sequence[Module], settings: Settings
) -> None:
    """Refuse a library with PyTorch that no module links, since nothing else could load it."""
    linked: set[str] = set()
    for module in modules:
        linked.update(each.name for each in libraries_linked(module, libraries, settings))
    for library in libraries:
        if library.binding is TorchLibrary and library.name not in linked:
            raise ProjectError(
                f"{library.key}: it uses PyTorch, and no module links it",
                "name it in a module's `libraries`, or move its table under `modules`; "
                "torch.ops.load_library takes a module's file too",
            )


def _uses_torch(library: Module, locate: Locate, settings: Settings) -> bool:
    named = library.table.binding
    if named and spelled(named) != Torch.name:
        raise ProjectError(
            f"{library.key}.binding: a library is not bound to Python",
            'remove it, or give "torch" for one that uses PyTorch',
        )
    code = library.code(locate, settings)
    options = library.options_with(settings)
    return bool(named) or is_torch_module(library, code, options)


def _first_with_torch(
    module: Module, libraries: Sequence[Module], settings: Settings
) -> Module | None:
    for library in libraries_linked(module, libraries, settings):
        if library.binding is TorchLibrary:
            return library
    return None
