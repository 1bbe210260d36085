"""Make targets of what a CMake core has installed, and give modules its headers and archives."""

import filecmp
import mmap
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple

from cuwheel._bindings.binding import BINARIES_DIR
from cuwheel._bindings.shared_library import unique_file_name
from cuwheel._build.any_python import uses_python
from cuwheel._build.cmake.arguments import PREFIX
from cuwheel._build.cmake.installs import Install
from cuwheel._build.generated_files import files_in_packages
from cuwheel._console.messages import warn
from cuwheel._engine.stage import WORK_DIR, Stage
from cuwheel._planner.target import Kind, Prebuilt, Target
from cuwheel._project.causes import listing
from cuwheel._project.project import Project
from cuwheel._settings.model import BuildOptions
from cuwheel._wheelfile.binaries.elf import FROM_ORIGIN, Linkage
from cuwheel._wheelfile.binaries.sonames import nvidia_library
from cuwheel._wheelfile.contents import inspect_paths
from cuwheel._wheelfile.output import file_chunks
from cuwheel.errors import ProjectError

_ARCHIVES = "cmake-archives"
_CUDA_CALL = re.compile(rb"\0_*cuda[A-Z]\w+\0")


@dataclass
class CMakeProducts:
    """All that the cores of one build add to it."""

    options: BuildOptions = field(default_factory=BuildOptions)
    """The folders of their headers and static libraries."""
    libraries: dict[str, Target] = field(default_factory=dict)
    """By names such as ``pkg.core``, each after those that it loads."""
    data: dict[str, str] = field(default_factory=dict)
    """The other files that ship: each path in the wheel, and its name in the stage."""
    cuda_archives: set[str] = field(default_factory=set)
    """The static libraries that call CUDA, by the linker's names."""
    relocatable_archives: set[str] = field(default_factory=set)
    """Those of them whose GPU code still needs the device link."""
    archs: set[str] = field(default_factory=set)
    """Those of all their GPU code."""


class _Library(NamedTuple):
    file: str
    """Its name in the stage."""
    package: str
    short_name: str
    """Such as ``libcore.so``."""
    linkage: Linkage
    key: str

    @property
    def name(self) -> str:
        """Such as ``pkg.core``."""
        return f"{self.package}.{Path(self.short_name).stem.removeprefix('lib')}"


def cmake_products(
    installs: Sequence[Install], project: Project, stage: Stage, editable: bool
) -> CMakeProducts:
    """Sort the installed files into libraries, archives, headers and data."""
    products = CMakeProducts()
    libraries: dict[str, _Library] = {}
    for install in installs:
        if install.folder.is_dir():
            for library in _take_in(install, project, stage, products):
                soname = library.linkage.soname or library.short_name
                if soname in libraries and libraries[soname] != library:
                    raise ProjectError(
                        f"{library.key}: two installed libraries are called {soname}",
                        "have CMake install it once",
                    )
                libraries[soname] = library
    needs = {}
    for soname, library in libraries.items():
        needs[soname] = [name for name in library.linkage.needed if name in libraries]
    for soname in TopologicalSorter(needs).static_order():
        library = libraries[soname]
        loaded = [libraries[name].name for name in needs[soname]]
        products.libraries[library.name] = _target(library, soname, loaded, editable)
    return products


def _take_in(
    install: Install, project: Project, stage: Stage, products: CMakeProducts
) -> Iterator[_Library]:
    """Add a core's headers, archives and data to the products, and yield its shared libraries."""
    core, prefix = install.core, install.folder / PREFIX
    mounted = stage.mount(f"cmake/{core.name}", install.folder)
    folders = BuildOptions(
        include_dirs=(f"{mounted}/{PREFIX}/include",) if (prefix / "include").is_dir() else (),
        library_dirs=(f"{WORK_DIR}/{_ARCHIVES}",),
    )
    products.options = products.options.extended(folders)
    for path in _data_that_ships(install, project):
        products.data[path] = f"{mounted}/{PREFIX}/{path}"

    files = {}
    for file in sorted(install.folder.rglob("*")):
        if file.is_file() and not file.is_symlink():
            files[file.relative_to(install.folder).as_posix()] = file
    for name, binary in inspect_paths(files).items():
        file = files[name]
        path = name.removeprefix(f"{PREFIX}/")
        stem, shared_suffix, _ = file.name.partition(".dll" if os.name == "nt" else ".so")
        if file.suffix in (".a", ".lib"):
            stage.mount(f"{_ARCHIVES}/{file.name}", file)
            _note_cuda_in(file, products)
        elif binary.linkage and shared_suffix:
            _refuse_module(file, core.key)
            package = os.path.dirname(path).replace("/", ".") if path in products.data else ""
            # A wheel cannot hold the links from libcore.so to libcore.so.1.2.
            for each in list(products.data):
                if (prefix / each).resolve() == file.resolve():
                    del products.data[each]
            yield _Library(
                file=f"{mounted}/{name}",
                package=package or core.package,
                short_name=stem + shared_suffix,
                linkage=binary.linkage,
                key=core.key,
            )
        else:
            continue
        products.archs |= binary.archs


def _data_that_ships(install: Install, project: Project) -> list[str]:
    """List the installed data, apart from the copies of files that the project keeps to itself."""
    core, prefix = install.core, install.folder / PREFIX
    paths = list(files_in_packages(project, prefix))
    private = set(install.private)
    if not paths or not private:
        return paths
    by_size: dict[int, list[Path]] = {}
    for file in install.reads.own_files:
        size = (core.root / file).stat().st_size
        by_size.setdefault(size, []).append(file)
    shipped = []
    left_out: set[Path] = set()
    for path in paths:  # CMake may have renamed or staged a file, so only its bytes tell.
        size = (prefix / path).stat().st_size
        origins = set()
        for file in by_size.get(size, ()):
            # All empty files are equal, so for those the name must match too.
            may_be_it = size > 0 or file.name == os.path.basename(path)
            if may_be_it and filecmp.cmp(core.root / file, prefix / path, shallow=False):
                origins.add(file)
        if origins and origins <= private:
            left_out |= origins
        else:
            shipped.append(path)
    if left_out:
        warn(
            f"{core.key}: the wheel leaves out {listing(sorted(left_out))}, which git ignores or "
            "MANIFEST.in excludes; to ship such a file, name it in MANIFEST.in"
        )
    return shipped


def _target(library: _Library, soname: str, loaded: Sequence[str], editable: bool) -> Target:
    """Describe it as one of the project's own libraries, under a soname that no other has."""
    folder = library.package.replace(".", "/")
    if os.name == "nt":  # A DLL cannot be renamed. It is linked by the .lib of its name.
        path = f"{folder}/{library.short_name}"
        return Target(
            name=path,
            kind=Kind.SHARED_LIBRARY,
            output=f"{BINARIES_DIR}/{path}",
            files={path: library.file},
            prebuilt=Prebuilt(f"{WORK_DIR}/{_ARCHIVES}/{Path(path).stem}.lib", soname),
        )
    path = f"{folder}/{unique_file_name(library.name, editable)}"
    of_nvidia = []
    for needed in library.linkage.needed:
        name = nvidia_library(needed)
        if name:
            of_nvidia.append(name)
    return Target(
        name=f"{folder}/{library.short_name}",
        kind=Kind.SHARED_LIBRARY,
        output=f"{BINARIES_DIR}/{path}",
        options=BuildOptions(libraries=(*loaded, *of_nvidia)),
        files={path: f"{BINARIES_DIR}/{path}"},
        run_paths=tuple(entry for entry in library.linkage.run_path if _outlasts_the_build(entry)),
        prebuilt=Prebuilt(library.file, soname),
        declared_in=library.key,
    )


def _outlasts_the_build(entry: str) -> bool:
    """Whether a run path leads into the wheel or to a library that is installed on the machine."""
    if entry.startswith(FROM_ORIGIN):
        return True
    is_cuwheels = any(part.startswith(("cuwheel-", "cuda-homes")) for part in Path(entry).parts)
    return os.path.isdir(entry) and not is_cuwheels


def _note_cuda_in(archive: Path, products: CMakeProducts) -> None:
    name = archive.stem.removeprefix("lib")
    with (
        archive.open("rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        if _CUDA_CALL.search(content):
            products.cuda_archives.add(name)
        is_linked = content.find(b"cmake_device_link.o") >= 0
        if content.find(b"__cudaRegisterLinkedBinary") >= 0 and not is_linked:
            products.relocatable_archives.add(name)


def _refuse_module(file: Path, key: str) -> None:
    if uses_python(file_chunks(file)):
        raise ProjectError(
            f"{key}: {file.name} uses Python's API, and a CMake core is built once for all Pythons",
            "leave it out with `targets` or `defines`, name its sources under "
            "[tool.cuwheel.modules], and give that table the core in `libraries`",
        )
