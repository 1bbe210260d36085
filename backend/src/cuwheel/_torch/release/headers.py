"""Bring PyTorch's headers into the user's cache, with those of NVIDIA's that they include."""

import contextlib
import functools
import re
import tempfile
from collections.abc import Sequence
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cuwheel._console.messages import say, warn
from cuwheel._release.package_index import IndexWheel, constraint_on, extract, wheels_of
from cuwheel._release.pip_installs import parse_requirement, requirements_for
from cuwheel._settings.values import TorchRelease
from cuwheel._toolchain.downloads import kept_download
from cuwheel._toolchain.file_dates import clear_dates
from cuwheel._torch.installation import (
    PyTorch,
    headers_name,
    kept_headers,
    torch_in,
)
from cuwheel._torch.matching_toolkit import INCLUDED_PARTS, part_headers_name
from cuwheel._torch.requirement import allows
from cuwheel.errors import ToolchainError

_NEWEST_PYTHON = "newest-python"
_WHEEL_VERSION = "wheel-version"
_ANY_PYTHON = 99


class NotOnTheIndex(ToolchainError):
    """Every index answered, and none has a wheel that fits."""


class _OtherVendor(Exception):
    """A wheel has turned out to be for AMD's or Intel's GPUs."""


def offered_releases(machine: str) -> list[TorchRelease]:
    """List the releases that the index has, oldest first."""
    return sorted({TorchRelease(*each.version.release[:2]) for each in _torch_wheels(machine)})


def fetch_torch(release: TorchRelease, machine: str, allowed: SpecifierSet) -> PyTorch:
    """Return the headers of a release's earliest allowed version. Later ones only add to them."""
    # A constraint to one release cannot be meant for the others that a wheel is built for.
    constrained = allowed & constraint_on("torch")
    if allows(constrained, release):
        allowed = constrained
    kept = kept_headers(release, machine, allowed)
    if kept and not _is_cpu_build(_taken_from(kept)):
        return kept
    # A CPU build's headers serve only for as long as no CUDA build is to be had.
    if kept and _index_failure(machine):
        return kept
    wheels = [each for each in _wheels_of_release(release, machine) if each.version in allowed]
    # An index has each version for several Pythons, all with the same headers.
    by_version = {each.version: each for each in wheels}
    for version in sorted(by_version, key=_preference):
        if kept and _is_cpu_build(version):
            continue  # It is no better than what is kept.
        with contextlib.suppress(_OtherVendor):
            return _fetch_headers(by_version[version], machine, _newest_python(wheels))
    if kept:
        return kept
    newest = offered_releases(machine)[-8:]
    if release in newest and not allowed:
        newest.remove(release)  # The index has it only for another vendor's GPUs.
    offered = ", ".join(str(each) for each in newest)
    within = f" within torch{allowed}" if allowed else ""
    raise NotOnTheIndex(
        f"the index has no PyTorch {release} for {machine}{within}, built for CUDA or the CPU",
        f"the newest that it has are: {offered or 'none'}; if none, check pip's index settings",
    )


def torch_wheel(torch: PyTorch, machine: str) -> IndexWheel:
    """Return the wheel that fetched headers came from, or else the best one of their version."""
    source = _taken_from(torch)
    wheels = [each for each in _torch_wheels(machine) if each.version.release == source.release]
    if not wheels:
        raise NotOnTheIndex(f"the index has no {torch} for {machine}", "check pip's index settings")
    for wheel in wheels:
        if wheel.version == source:
            return wheel
    return min(wheels, key=lambda wheel: _preference(wheel.version))


def has_build_for(torch: PyTorch, python_minor: int, machine: str) -> bool:
    """Whether a fetched release has a wheel for this Python 3, or for a later one."""
    note = torch.folder.with_name(_NEWEST_PYTHON)
    if int(note.read_text()) >= python_minor:
        return True
    # Only a yes is remembered: another index, or the same on another day, may have more.
    failure = _index_failure(machine)
    if failure:
        warn(f"{torch} was not seen for Python 3.{python_minor}, and {failure}")
        return False
    wheels = _wheels_of_release(torch.release, machine)
    if not wheels or _newest_python(wheels) < python_minor:
        return False
    with contextlib.suppress(OSError):  # The folder may be read-only.
        draft = note.with_suffix(".new")
        draft.write_text(f"{_newest_python(wheels)}\n")
        draft.replace(note)
    return True


def _fetch_headers(wheel: IndexWheel, machine: str, newest_python: int) -> PyTorch:
    version = wheel.version.base_version

    def is_right(folder: Path) -> bool:
        torch = torch_in(folder / "torch")
        is_worse = _is_cpu_build(_taken_from(torch)) and not _is_cpu_build(wheel.version)
        return not is_worse and not torch.other_vendor

    def fill(folder: Path) -> None:
        say(f"cuwheel: fetching the headers of PyTorch {version} for {machine}")
        extract(wheel, r"^torch/(include/|version\.py$)", folder)
        if not (folder / "torch/version.py").exists() or not (folder / "torch/include").exists():
            raise ToolchainError(f"{wheel.name} holds no headers of PyTorch")
        if torch_in(folder / "torch").other_vendor:  # Its name need not say so.
            raise _OtherVendor
        (folder / _WHEEL_VERSION).write_text(f"{wheel.version}\n")
        (folder / _NEWEST_PYTHON).write_text(f"{newest_python}\n")
        clear_dates(folder)

    description = f"Headers of PyTorch {version} for {machine}"
    folder = kept_download(headers_name(version, machine), description, fill, is_right)
    return torch_in(folder / "torch")


def _taken_from(torch: PyTorch) -> Version:
    """Return the version of the wheel. On PyPI, a CPU build has no ``+cpu`` in it."""
    note = torch.folder.with_name(_WHEEL_VERSION)
    return Version(note.read_text() if note.exists() else torch.version)


@functools.cache
def _index_failure(machine: str) -> str:
    """Return why the index cannot be asked, or "" if it can. For callers that can do without it."""
    try:
        _torch_wheels(machine)
    except ToolchainError as error:
        return error.message
    return ""


def _torch_wheels(machine: str) -> list[IndexWheel]:
    wheels = wheels_of("torch", machine)
    return [each for each in wheels if not re.search("rocm|xpu", each.version.local or "")]


def _wheels_of_release(release: TorchRelease, machine: str) -> list[IndexWheel]:
    return [each for each in _torch_wheels(machine) if each.version.release[:2] == release]


def _is_cpu_build(version: Version) -> bool:
    return (version.local or "").startswith("cpu")


def _preference(version: Version) -> tuple[bool, bool, tuple[int, ...], bool]:
    """Sort CUDA builds first: a CPU build lacks a few headers that are generated for CUDA.

    Then unknown labels go last, earlier versions first, and ``2.12.0+cu130`` before ``2.12.0``.
    """
    names_cuda = bool(re.match(r"cu\d", version.local or ""))
    is_unknown = version.local is not None and not names_cuda
    return _is_cpu_build(version), is_unknown, version.release, not names_cuda


def _newest_python(wheels: Sequence[IndexWheel]) -> int:
    minors = []
    for wheel in wheels:
        for tag in wheel.tags:
            found = re.fullmatch(r"cp3(\d+)", tag.abi)
            if found:
                minors.append(int(found[1]))
    return max(minors, default=_ANY_PYTHON)


def fetch_included_parts(cuda_release: str, machine: str) -> Path:
    """Keep the headers of the libraries that ``at::cuda`` includes, for one CUDA release."""

    def fill(folder: Path) -> None:
        say(f"cuwheel: fetching the headers of cuBLAS, cuSOLVER and cuSPARSE {cuda_release}")
        for text in sorted(_parts_of_toolkit(cuda_release, machine)):
            part = parse_requirement(text)
            if any(name in part.name for name in INCLUDED_PARTS):
                wheel = _newest(part.name, part.specifier, machine)
                extract(wheel, "/include/", folder)
        clear_dates(folder)

    description = f"Headers of cuBLAS, cuSOLVER and cuSPARSE for CUDA {cuda_release}"
    return kept_download(part_headers_name(cuda_release), description, fill)


def _parts_of_toolkit(cuda_release: str, machine: str) -> set[str]:
    """List what NVIDIA's ``cuda-toolkit`` package requires for those libraries."""
    wheel = _newest("cuda-toolkit", SpecifierSet(f"=={cuda_release}.*"), machine)
    with tempfile.TemporaryDirectory() as scratch:
        extract(wheel, "/METADATA$", Path(scratch, "files"))
        content = next(Path(scratch).rglob("METADATA")).read_bytes()
    declared = BytesHeaderParser().parsebytes(content).get_all("Requires-Dist", [])
    return requirements_for("cuda-toolkit", declared, INCLUDED_PARTS, {"platform_machine": machine})


def _newest(name: str, allowed: SpecifierSet, machine: str) -> IndexWheel:
    wheels = [each for each in wheels_of(name, machine) if each.version in allowed]
    if not wheels:
        raise NotOnTheIndex(f"the index has no {name}{allowed}", "check pip's index settings")
    # A constraint for one toolkit cannot be meant for another.
    constrained = [each for each in wheels if each.version in constraint_on(name)]
    return max(constrained or wheels, key=lambda each: each.version)
