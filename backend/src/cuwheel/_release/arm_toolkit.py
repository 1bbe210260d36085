"""A toolkit that builds for Arm on x86-64: this machine's nvcc, with PyPI's Arm libraries."""

import importlib.metadata
import shutil
import sys
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from cuwheel._console.messages import say
from cuwheel._release.logs import Log
from cuwheel._release.pip_installs import install_into, link_or_copy
from cuwheel._toolchain.downloads import kept_download, short_digest
from cuwheel._toolchain.file_dates import clear_dates
from cuwheel._toolchain.parts import Part, part_with_library, pypi_requirements
from cuwheel._toolchain.portable_gcc import PortableGcc
from cuwheel._toolchain.probe import ask
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel.errors import ToolchainError

# nvcc looks under one of these names when its host compiler is for Arm.
_TARGET = "targets/sbsa-linux"
_TARGET_ALIAS = "targets/aarch64-linux"
_GLIBC = "2.28"  # The oldest that NVIDIA builds for.
_SETUP = 2
"""Part of the folder's name. Raise it with any change to what is done to the packages."""


def arm_toolkit(native: Toolkit, gcc: PortableGcc, parts: Collection[Part], log: Log) -> Toolkit:
    """Return the Arm twin of a toolkit, with those of NVIDIA's libraries that a project links."""
    extras = sorted({part.name for part in parts if part.on_pypi} | {"cudart"})
    # What the project itself requires of NVIDIA wins over the toolkit's own choice.
    own = _nvidia_libraries_in(native.import_path)
    requirements = pypi_requirements(extras, native.release)
    links_driver = part_with_library("cuda") in parts
    names = [*extras, *own]
    if links_driver:
        names.append("driver")
    description = f"CUDA {native.release} for {gcc.machine} with {', '.join(names)}"

    def fill(root: Path) -> None:
        say(f"cuwheel: installing {description}")
        python = Path(sys.executable)
        install_into(root / "pypi0", python, gcc.machine, _GLIBC, requirements, log)
        if own:
            install_into(root / "pypi1", python, gcc.machine, _GLIBC, own, log)
        clear_dates(root)
        _lay_out(root, native)
        if links_driver:
            _write_driver_stub(root / _TARGET / "lib/stubs/libcuda.so", native, gcc)

    headers = sorted(path.name for path in native.include_dir.iterdir())
    digest = short_digest(_SETUP, names, headers, ask(native.nvcc, "--version"))
    root = kept_download(f"cuda-{native.release}-{gcc.machine}-{digest}", description, fill)
    return replace(
        native,
        root=root,
        include_dir=root / _TARGET / "include",
        machine=gcc.machine,
        import_path=(str(root / "pypi1"), str(root / "pypi0")),
    )


def _nvidia_libraries_in(import_path: Collection[str]) -> list[str]:
    """Pin each package of the build environment that has files under ``nvidia/``."""
    pins = []
    for package in importlib.metadata.distributions(path=list(import_path)):
        if not package.name.startswith("nvidia"):
            continue
        if any(file.parts[0] == "nvidia" for file in package.files or ()):
            pins.append(f"{package.name}=={package.version}")
    return sorted(pins)


def _driver_functions(native: Toolkit) -> list[str]:
    """List the functions of this machine's stub of the driver, such as ``cuInit``."""
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import SymbolTableSection

    stub = native.library("cuda")
    if stub is None:
        hint = f"run `cuwheel toolkit install {native.release} --with driver`"
        raise ToolchainError(f"{native.root} has no libcuda.so to link against", hint)
    names = set()
    with stub.open("rb") as stream:
        symbols = ELFFile(stream).get_section_by_name(".dynsym")
        assert isinstance(symbols, SymbolTableSection)
        for symbol in symbols.iter_symbols():
            is_function = symbol["st_info"]["type"] == "STT_FUNC"
            if is_function and symbol["st_shndx"] != "SHN_UNDEF" and symbol.name.startswith("cu"):
                names.add(symbol.name)
    return sorted(names)


def _lay_out(root: Path, native: Toolkit) -> None:
    """Copy the programs, which find their parts by their real path, and Arm's runtime headers.

    Headers that PyPI's runtime lacks, such as nvcc's own and CCCL, are the same for every machine.
    """
    target = root / _TARGET

    def copy(source: Path, destination: Path) -> None:
        shutil.copytree(source, destination, symlinks=True, copy_function=link_or_copy)

    for name in ("bin", "nvvm", "lib"):
        copy(native.root / name, root / name)
    copy(native.include_dir, target / "include")
    copy(native.include_dir.with_name("bin"), target / "bin")
    (target / "nvvm").symlink_to("../../nvvm")
    (target / "lib/stubs").mkdir(parents=True)
    (root / _TARGET_ALIAS).symlink_to(target.name)
    for folder in root.glob("pypi0/nvidia/*/include"):
        for header in folder.rglob("*"):
            if not header.is_file():
                continue
            place = target / "include" / header.relative_to(folder)
            place.unlink(missing_ok=True)  # It is a hard link, so it must not be written to.
            place.parent.mkdir(parents=True, exist_ok=True)
            link_or_copy(str(header), str(place))


def _write_driver_stub(stub: Path, native: Toolkit, gcc: PortableGcc) -> None:
    """Build a library with the driver's function names, since PyPI has none to link against."""
    names = _driver_functions(native)
    source = stub.with_suffix(".c")
    # 34 is CUDA_ERROR_STUB_LIBRARY.
    source.write_text("".join(f"int {name}(void) {{ return 34; }}\n" for name in names))
    ask(gcc.program("gcc"), "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", stub)
