"""A shared library of the project's, for ctypes or for its modules to share.

A process loads only one library of each soname, and many projects have a ``libcore.so``. So
modules link ``libpkg.core.so``, and ``libcore.so`` is an empty library that only loads that one.
"""

from dataclasses import replace

from cuwheel._bindings.binding import BINARIES_DIR, Binding, Module
from cuwheel._planner.target import Kind, Target
from cuwheel._scan.source_rule import EDITABLE_MARK
from cuwheel._settings.model import BuildOptions


def library_path(name: str) -> str:
    """Return ``pkg/libcore.so`` for ``pkg.core``."""
    *folders, leaf = name.split(".")
    return "/".join([*folders, f"lib{leaf}.so"])


def unique_file_name(name: str, editable: bool) -> str:
    """Return ``libpkg.core.so`` for ``pkg.core``, which is also that library's soname."""
    return f"{EDITABLE_MARK if editable else 'lib'}{name}.so"


class SharedLibrary(Binding):
    """Is built like a binding's module, but cannot be imported and is no row of the table."""

    name = "shared library"
    is_row = False
    is_library = True

    def target(self, module: Module, options: BuildOptions, after: tuple[str, ...]) -> Target:
        """Return the library under the name that is unique to it."""
        soname = unique_file_name(module.name, self.build.editable)
        options = BuildOptions(link_flags=(f"-Wl,-soname,{soname}",)).extended(options)
        options = options.extended(self.python_api())
        folder, slash, _ = module.path.rpartition("/")
        path = folder + slash + soname
        return Target(
            name=library_path(module.name),
            kind=Kind.SHARED_LIBRARY,
            output=f"{BINARIES_DIR}/{path}",
            sources=tuple(self.source_files(module, module.files, options)),
            options=options,
            after=after,
            files={path: f"{BINARIES_DIR}/{path}"},
            declared_in=module.key,
        )


def with_short_name(library: Target, is_linked: bool, editable: bool) -> list[Target]:
    """Return the targets that put a library under the name that its users know.

    Where others link it, that is an empty library, through which ctypes finds the symbols.
    """
    if library.name in library.files:
        return [library]
    if not is_linked:
        return [replace(library, files={library.name: library.output})]
    output = f"{BINARIES_DIR}/{library.name}"
    link_flags = []
    if editable:
        link_flags.append(f"-Wl,-soname,{EDITABLE_MARK}{library.name.replace('/', '.')}")
    short = Target(
        name=f"{library.name} (short name)",
        kind=Kind.SHARED_LIBRARY,
        output=output,
        options=BuildOptions(link_flags=tuple(link_flags)),
        links=(library,),
        files={library.name: output},
        run_paths=("$ORIGIN",),
    )
    return [library, short]
