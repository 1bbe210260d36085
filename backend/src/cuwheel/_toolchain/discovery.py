"""Choose the toolkit for a build. docs/reference/toolkits.md gives the order."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from cuwheel._console.messages import warn
from cuwheel._settings.values import OLDEST_CUDA_MAJOR, CudaRequest
from cuwheel._toolchain.folders import folders_matching
from cuwheel._toolchain.toolkit import NVCC, Toolkit, toolkit_of
from cuwheel._toolchain.toolkits_folder import installed_toolkits, toolkits_dir
from cuwheel.errors import ToolchainError

DEFAULT_CUDA = CudaRequest(13)
_VARIABLES = ("CUDA_PATH", "CUDA_HOME")
_CONDA_VARIABLES = ("BUILD_PREFIX", "CONDA_PREFIX")


class Candidate(NamedTuple):
    """A place that holds a toolkit, or claims to."""

    origin: str
    nvcc: Path
    toolkit: Toolkit | None
    objection: str
    """Why it cannot serve; empty if it can."""

    def __str__(self) -> str:
        facts = []
        if self.toolkit:
            facts.append(f"CUDA {self.toolkit.release} at {self.toolkit.root}")
        if self.objection:
            facts.append(self.objection)
        return f"{self.origin}: {', '.join(facts)}"


def candidates(request: CudaRequest | None) -> Iterator[Candidate]:
    """Yield every place that holds a toolkit or claims to, best first, as it is probed."""
    seen = set()
    for origin, nvcc in _places():
        try:
            toolkit = toolkit_of(nvcc, origin)
        except ToolchainError as error:
            yield Candidate(origin, nvcc, None, error.message)
            continue
        if toolkit.root in seen:
            continue
        seen.add(toolkit.root)
        objection = ""
        if request and not request.accepts(toolkit.version):
            objection = f"not CUDA {request}"
        elif toolkit.major < OLDEST_CUDA_MAJOR:
            objection = f"older than CUDA {OLDEST_CUDA_MAJOR}"
        yield Candidate(origin, nvcc, toolkit, objection)


def find_toolkit(request: CudaRequest | None) -> Toolkit | None:
    """Return the first toolkit that fits the request, if there is one."""
    for candidate in candidates(request):
        if not candidate.objection:
            return candidate.toolkit
    return None


def require_toolkit(request: CudaRequest | None) -> Toolkit:
    """Return the first toolkit that fits the request, or say why none does."""
    toolkit = find_toolkit(request)
    if toolkit:
        return toolkit
    wanted = request or DEFAULT_CUDA
    passed_over = "".join(f"\n  {candidate}" for candidate in candidates(request))
    variables = ", ".join((*_VARIABLES, *_CONDA_VARIABLES, "PATH"))
    folders = ", ".join(str(folder) for folder in (toolkits_dir(), *_system_folders()))
    raise ToolchainError(
        f"no CUDA {wanted} toolkit was found{passed_over}\n"
        f"  searched: {variables}, the build environment, {folders}",
        f"{how_to_install(wanted)}, or set CUDA_PATH to one",
    )


def how_to_install(request: CudaRequest) -> str:
    """Say how to get a toolkit on this system."""
    if os.name == "nt":
        return f"install CUDA {request} with NVIDIA's installer or from conda-forge"
    return f"run `cuwheel toolkit install {request}`"


def warn_of_variables(chosen: Toolkit) -> None:
    """Warn, in a build, of each variable that names another toolkit."""
    for warning in variable_warnings(chosen):
        warn(f"{warning}; `cuwheel doctor` says why")


def variable_warnings(chosen: Toolkit) -> Iterator[str]:
    """Yield a warning for ``CUDA_PATH`` or ``CUDA_HOME`` if it is set and was not followed."""
    for variable in _VARIABLES:
        roots = _folders_in(variable)
        if roots and not any(_leads_to(root, chosen) for root in roots):
            yield (
                f"{variable}={os.environ[variable]} is not the toolkit in use, which is CUDA "
                f"{chosen.release} at {chosen.root} ({chosen.origin})"
            )


def _leads_to(root: Path, toolkit: Toolkit) -> bool:
    try:
        return toolkit_of(root / "bin" / NVCC, "").root == toolkit.root
    except ToolchainError:
        return False


def _folders_in(variable: str, default: str = "") -> list[Path]:
    value = os.environ.get(variable, "").strip() or default
    return [Path(os.path.expanduser(entry)) for entry in value.split(os.pathsep) if entry]


def _system_folders() -> list[Path]:
    if os.name == "nt":
        usual = Path(os.environ.get("PROGRAMFILES", ""), "NVIDIA GPU Computing Toolkit/CUDA")
        return _folders_in("CUWHEEL_SYSTEM_DIRS", str(usual))
    return _folders_in("CUWHEEL_SYSTEM_DIRS", "/usr/local:/opt")


def _newest_first(folders: Iterable[Path]) -> list[Path]:
    # A bare `cuda` is the system's own default, so it goes before the numbered ones.
    def version(folder: Path) -> list[int]:
        return [-int(number) for number in re.findall(r"\d+", folder.name)]

    return sorted(folders, key=version)


def _places() -> Iterator[tuple[str, Path]]:
    for variable in _VARIABLES:
        for root in _folders_in(variable):
            yield variable, root / "bin" / NVCC
    for origin, folder in _likely_folders():
        # Unlike pathlib, this passes over a folder that is closed to us.
        if os.path.isfile(folder / NVCC):
            yield origin, folder / NVCC


def _likely_folders() -> Iterator[tuple[str, Path]]:
    for entry in sys.path:
        for root in _newest_first(folders_matching(Path(entry, "nvidia"), "cu[0-9][0-9]")):
            yield "the build environment's PyPI packages", root / "bin"
    conda_programs = "Library/bin" if os.name == "nt" else "bin"
    for variable in _CONDA_VARIABLES:
        for root in _folders_in(variable):
            yield variable, root / conda_programs
    for folder in _folders_in("PATH"):
        yield "PATH", folder
    for variable in release_variables():
        yield variable, Path(os.environ[variable], "bin")
    for install in installed_toolkits():
        yield "cuwheel's own installs", install.root / "bin"
    pattern = "v*" if os.name == "nt" else "cuda*"
    for folder in _system_folders():
        for root in _newest_first(folders_matching(folder, pattern)):
            yield "the system's folders", root / "bin"


def release_variables() -> list[str]:
    """List the variables that NVIDIA's installer for Windows sets, as ``CUDA_PATH_V13_0``."""
    names = [Path(name) for name in os.environ if name.startswith("CUDA_PATH_V")]
    return [str(name) for name in _newest_first(names)]
