"""One CUDA toolkit on disk, whichever of the system, PyPI and conda layouts it has."""

import os
import re
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cuwheel._settings.platforms import this_platform
from cuwheel._toolchain.folders import folders_matching
from cuwheel._toolchain.probe import ask
from cuwheel.errors import ToolchainError

NVCC = "nvcc.exe" if os.name == "nt" else "nvcc"

_TARGETS = ("targets/{machine}-linux", "targets/sbsa-linux", ".")
# NVIDIA's PyPI packages that keep a folder of their own under every major.
_OWN_FOLDERS = ("cudnn", "cusparselt", "nccl", "nvshmem")
_PROGRAMS = (
    "bin/nvcc",
    "bin/nvcc.profile",
    "bin/crt/link.stub",
    "bin/cudafe++",
    "bin/fatbinary",
    "bin/nvlink",
    "bin/ptxas",
    "bin/cicc",
    "nvvm/bin/cicc",
    "nvvm/libdevice/libdevice.10.bc",
)


@dataclass(frozen=True)
class Toolkit:
    """A CUDA toolkit. ``origin`` says how it was found."""

    root: Path
    version: tuple[int, int]
    include_dir: Path
    origin: str
    machine: str
    import_path: tuple[str, ...]
    """Where NVIDIA's PyPI packages are looked for."""
    more_parts: tuple[Path, ...] = ()
    """Folders laid out like those packages, with NVIDIA's static libraries."""

    @property
    def major(self) -> int:
        """Its major version, such as 13."""
        return self.version[0]

    @property
    def release(self) -> str:
        """Its version as text, such as ``13.0``."""
        return "{}.{}".format(*self.version)

    @property
    def nvcc(self) -> Path:
        """The path of its nvcc."""
        return self.root / "bin" / NVCC

    @property
    def excludes_jetson(self) -> bool:
        """Whether it is for Arm servers alone. Before CUDA 13, Jetson has a toolkit of its own."""
        return self.major < 13 and self.include_dir.resolve().parent.name == "sbsa-linux"

    @property
    def programs(self) -> list[Path]:
        """The files that decide what nvcc makes of a source."""
        return [self.root / name for name in _PROGRAMS if os.path.exists(self.root / name)]

    @cached_property
    def pypi_parts(self) -> list[Path]:
        """NVIDIA's PyPI packages of this major in the build environment; they fill any gaps."""
        parts = []
        for entry in self.import_path:
            for folder in folders_matching(Path(entry, "nvidia"), "*"):
                if self._is_of_this_major(folder.name) and folder.resolve() != self.root:
                    parts.append(folder)
        return [*parts, *self.more_parts]

    def _is_of_this_major(self, folder_name: str) -> bool:
        """CUDA 12 has a folder for each part; later majors share one, such as ``cu13``."""
        if self.major == 12:
            return not re.fullmatch(r"cu(?!12)\d+", folder_name)
        return folder_name in (f"cu{self.major}", *_OWN_FOLDERS)

    @property
    def include_dirs(self) -> list[Path]:
        """The folders of its own headers, and of those of its PyPI parts."""
        parts = [part / "include" for part in self.pypi_parts]
        return [self.include_dir, *parts]

    @cached_property
    def library_dirs(self) -> list[Path]:
        """The folders of its libraries, with the stubs last."""
        target = self.include_dir.parent
        folders = [target / "lib64", target / "lib", target / f"lib/{self.machine}-linux-gnu"]
        folders += [part / "lib" for part in self.pypi_parts]
        if os.name == "nt":
            folders += [folder / "lib/x64" for folder in (target, *self.pypi_parts)]
        folders += [folder / "nvvm/lib64" for folder in (self.root, *self.pypi_parts)]
        stubs = [folder / "stubs" for folder in folders]
        present = []
        for folder in (*folders, *stubs):
            if os.path.isdir(folder) and folder.resolve() not in present:
                present.append(folder.resolve())
        return present

    def library(self, name: str) -> Path | None:
        """Find the file that ``-l<name>`` should mean. PyPI's have versioned names only."""
        if os.name == "nt":
            return self._windows_library(name)
        for folder in self.library_dirs:
            for pattern in (f"lib{name}.so", f"lib{name}.so.*", f"lib{name}.a"):
                found = sorted(folder.glob(pattern))
                if found:
                    return found[0]
        return None

    def _windows_library(self, name: str) -> Path | None:
        """Find an import library; or else the DLL, since most of PyPI's packages hold no more."""
        for folder in self.library_dirs:
            if (folder / f"{name}.lib").is_file():
                return folder / f"{name}.lib"
        dll = re.compile(rf"{re.escape(name)}(?:64)?_[\d_]+\.dll")  # As nvrtc64_130_0.dll.
        for part in (self.root, *self.pypi_parts):
            for file in sorted(part.glob("bin/**/*.dll")):
                if dll.fullmatch(file.name):
                    return file
        return None

    @cached_property
    def _help(self) -> str:
        return ask(self.nvcc, "--help")

    @cached_property
    def gpu_codes(self) -> list[str]:
        """The archs that nvcc takes, such as ``90a``, which ``--list-gpu-code`` leaves out."""
        listing = self._help.partition("--gpu-code <code>")[2]
        allowed = listing.partition("Allowed values")[2].partition("\n\n")[0]
        codes = set(re.findall(r"'sm_(\d+[af]?)'", allowed))
        return sorted(codes, key=lambda code: (int(code.rstrip("af")), code))

    def newest_host_compiler(self, family: str) -> int | None:
        """Return the newest major of gcc or clang, or the newest ``_MSC_VER``, that it accepts."""
        path = self.include_dir / "crt/host_config.h"
        text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
        if family == "gcc":
            found = re.search(r"#if __GNUC__ > (\d+)", text)
            return int(found[1]) if found else None
        if family == "msvc":
            found = re.search(r"#if _MSC_VER < \d+ \|\| _MSC_VER >= (\d+)", text)
            return int(found[1]) - 1 if found else None
        limits = re.findall(r"__clang_major__ >= (\d+)", text)
        if not limits:
            return None
        return max(int(limit) for limit in limits) - 1

    def check_headers(self) -> None:
        """Refuse a toolkit whose headers and nvcc are of different releases."""
        header = self.include_dir / "cuda_runtime_api.h"
        found = re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", header.read_bytes())
        if not found:
            return
        number = int(found[1])  # 12090 is 12.9.
        major, minor = number // 1000, number % 1000 // 10
        if (major, minor) != self.version:
            raise ToolchainError(
                f"{self.root} mixes nvcc {self.release} with the headers of CUDA {major}.{minor}",
                f"install all its parts from one minor, as `cuda-toolkit[nvcc,cudart,cccl]=="
                f"{self.release}.*` and `cuwheel toolkit install {self.release}` do",
            )


def toolkit_of(nvcc: Path, origin: str) -> Toolkit:
    """Describe the toolkit that this nvcc belongs to, which may be a link or a wrapper script."""
    try:
        with nvcc.open("rb") as stream:
            is_script = stream.read(2) == b"#!"
    except (FileNotFoundError, NotADirectoryError):
        raise ToolchainError(f"{nvcc} does not exist") from None
    except OSError as error:
        raise ToolchainError(f"{nvcc} cannot be read: {error.strerror}") from None
    real = nvcc.resolve()
    if is_script:
        # In a dry run, the nvcc behind the script prints its own folder.
        dry_run = ask(real, "--dryrun", "-E", "-x", "cu", "-")
        here = re.search(r"^#\$ _HERE_=(.*)", dry_run, re.M)
        if here:
            real = Path(here[1], "nvcc").resolve()
    release = re.search(r"release (\d+)\.(\d+)", ask(real, "--version"))
    if not release:
        raise ToolchainError(f"{nvcc} does not say which CUDA release it is")
    root = real.parent.parent
    machine = this_platform().machine
    includes = [root / target.format(machine=machine) / "include" for target in _TARGETS]
    if root == Path("/usr/lib/nvidia-cuda-toolkit"):
        includes.append(Path("/usr/include"))  # Debian's and Ubuntu's own package.
    for include_dir in includes:
        if os.path.isfile(include_dir / "cuda_runtime_api.h"):
            version = int(release[1]), int(release[2])
            return Toolkit(root, version, include_dir, origin, machine, tuple(sys.path))
    raise ToolchainError(f"{root} has nvcc but not the CUDA runtime's headers")
