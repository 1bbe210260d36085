"""A pinned gcc from conda-forge, set up so that all it links runs on an old glibc and libstdc++."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from cuwheel._toolchain.conda.prefixes import install_packages
from cuwheel._toolchain.downloads import kept_download
from cuwheel._toolchain.host import HostCompiler
from cuwheel._toolchain.probe import ask
from cuwheel.errors import ToolchainError

_GCC = "14.3.0"  # CUDA 12.9 takes no later major.
_BINUTILS = "2.45.1"
_OLD_GCC = "8.5.0"  # RHEL 8's.
_SETUP = 2
"""Part of the folder's name. Raise it with any change to what is done to the packages."""


@dataclass(frozen=True)
class PortableGcc:
    """The compiler for one machine, which runs on this one."""

    prefix: Path
    machine: str

    @property
    def triplet(self) -> str:
        """What its programs' names start with."""
        return f"{self.machine}-conda-linux-gnu"

    @property
    def sysroot(self) -> Path:
        """The folder with the old glibc, which programs can also run on."""
        return self.prefix / self.triplet / "sysroot"

    @property
    def runtime_dir(self) -> Path:
        """The folder with the old libstdc++, and with gcc's other shared libraries."""
        return self.prefix / "lib/gcc" / self.triplet / _GCC

    @property
    def binutils_dir(self) -> Path:
        """A folder for ``PATH``, with the programs that steps call by their plain names."""
        return self.prefix / "plain-binutils"

    @property
    def compilers_dir(self) -> Path:
        """A folder for ``PATH``, with ``gcc`` and its kin for a project's own build script."""
        return self.prefix / "plain-compilers"

    def program(self, name: str) -> str:
        """Return the path of a program such as ``g++``."""
        return str(self.prefix / "bin" / f"{self.triplet}-{name}")

    def compilers(self) -> tuple[HostCompiler, HostCompiler]:
        """Return the C and the C++ compiler."""
        return HostCompiler(self.program("gcc"), "c"), HostCompiler(self.program("g++"), "c++")


def portable_gcc(machine: str, glibc: str) -> PortableGcc:
    """Return the compiler for a machine and a glibc such as ``2.28``. Install it if need be."""
    description = f"gcc {_GCC} for {machine} and glibc {glibc}"
    target = "linux-64" if machine == "x86_64" else f"linux-{machine}"

    def fill(prefix: Path) -> None:
        specs = [f"gxx_impl_{target}={_GCC}", f"binutils_impl_{target}={_BINUTILS}"]
        install_packages(description, [*specs, f"sysroot_{target}={glibc}"], prefix)
        gcc = PortableGcc(prefix, machine)
        _link_old_runtime(gcc, target)
        _rewrite_specs(gcc)
        _link_plain_names(gcc, gcc.binutils_dir, "nm", "objcopy")
        _link_plain_names(gcc, gcc.compilers_dir, "gcc", "g++", "cc", "c++", "ar", "ranlib")

    name = f"gcc-{_GCC}-{machine}-glibc-{glibc}-v{_SETUP}"
    return PortableGcc(kept_download(name, description, fill), machine)


def _link_old_runtime(gcc: PortableGcc, target: str) -> None:
    """Make ``-lstdc++`` and ``-lgcc_s`` ask nothing new of the system's libraries."""
    from cuwheel._toolchain.cxx_runtime import ENTROPY_SOURCE, defer_to_shared, hide_entropy

    is_native = gcc.machine == os.uname().machine
    package = "libstdcxx-ng" if is_native else f"libstdcxx-devel_{target}"
    old = gcc.prefix / "old"
    folder = gcc.runtime_dir
    install_packages(f"libstdc++ {_OLD_GCC} for {gcc.machine}", [f"{package}={_OLD_GCC}"], old)
    for new in (*folder.glob("libstdc++.so*"), folder / "libgcc_s.so"):
        new.unlink()
    shared = folder / "libstdc++.so.6"
    archive = folder / "libstdc++-newer.a"
    old_shared = min(old.rglob("libstdc++.so.6.*"))
    ask(gcc.program("objcopy"), "--strip-debug", old_shared, shared)
    ask(gcc.program("objcopy"), "--strip-debug", folder / "libstdc++.a", archive)
    shutil.rmtree(old)
    defer_to_shared(archive, shared)
    hide_entropy(shared)
    source = folder / "entropy.c"
    compiled = folder / "entropy.o"
    source.write_text(ENTROPY_SOURCE)
    neutral = f"-ffile-prefix-map={folder}/="
    ask(gcc.program("gcc"), "-O2", "-fPIC", neutral, "-c", source, "-o", compiled)
    ask(gcc.program("ar"), "rs", archive, compiled)
    (folder / "libstdc++.so").write_text(f"INPUT ( {shared.name} {archive.name} )\n")
    for name in ("libgomp", "libatomic", "libquadmath"):  # So that a repair finds what was linked.
        linked = (folder / f"{name}.so").resolve()
        soname = folder / ".".join(linked.name.split(".")[:3])  # libgomp.so.1 of libgomp.so.1.0.0
        if linked.exists() and not soname.exists():
            soname.symlink_to(os.path.relpath(linked, folder.resolve()))
    (folder / "libgcc_s.so").write_text("GROUP ( libgcc.a libgcc_s.so.1 )\n")


def _rewrite_specs(gcc: PortableGcc) -> None:
    """Drop conda's run path, export nothing of libstdc++, and link our own runtimes, whole."""
    specs = gcc.runtime_dir / "specs"
    hiding = "--exclude-libs libstdc++-newer.a:libstdc++.a"
    text, run_paths = re.subn(r"%\{!static:-rpath [^}]*\}", hiding, specs.read_text())
    # From glibc 2.34 on these are in libc itself, so projects have stopped naming them.
    parts = "--push-state --as-needed -lpthread -ldl -lrt -lutil --pop-state"
    text, lib_specs = re.subn(r"(?m)^\*lib:\n", rf"\g<0>{parts} ", text)
    # Before any folder of the user's, which may hold a newer glibc or libstdc++, as conda's do.
    # To the linker, "=" stands for the sysroot.
    runtime = os.path.relpath(gcc.runtime_dir, gcc.sysroot)
    own_folders = f"-L=/{runtime} -L=/usr/lib64 -L=/lib64"
    text, link_specs = re.subn(r"(?m)^\*link:\n", rf"\g<0>{own_folders} ", text)
    if run_paths != 1 or lib_specs != 1 or link_specs != 1:
        raise ToolchainError(f"{specs} is not as cuwheel knows it", "upgrade cuwheel")
    specs.write_text(text)


def _link_plain_names(gcc: PortableGcc, folder: Path, *names: str) -> None:
    folder.mkdir()
    for name in names:
        (folder / name).symlink_to(f"../bin/{gcc.triplet}-{name}")
