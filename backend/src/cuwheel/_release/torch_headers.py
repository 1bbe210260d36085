"""Bring PyTorch's headers into the user's cache, with those of NVIDIA's that they include."""

import functools
import re
import tempfile
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.specifiers import SpecifierSet

from cuwheel._core.console import say
from cuwheel._core.settings.values import TorchRelease
from cuwheel._core.toolchain.downloads import kept_download
from cuwheel._core.toolchain.pytorch import PyTorch, headers_name, kept_headers, torch_in
from cuwheel._core.toolchain.torch_toolkit import INCLUDED_PARTS, part_headers_name
from cuwheel._release.package_index import IndexWheel, PackageIndex
from cuwheel._release.pip_installs import parse_requirement, requirements_for
from cuwheel.errors import ToolchainError

_NEWEST_PYTHON = "newest-python"
_index = functools.cache(PackageIndex)


def offered_releases(machine: str) -> list[TorchRelease]:
    """List the releases that the index has, oldest first."""
    return sorted({TorchRelease(*each.version.release[:2]) for each in _wheels("torch", machine)})


def fetch_torch(release: TorchRelease, machine: str, allowed: SpecifierSet) -> PyTorch:
    """Return the headers of a release's earliest allowed version, since later ones only add."""
    if kept := kept_headers(release, machine, allowed):
        return kept
    wheels = [
        each
        for each in _wheels("torch", machine)
        if each.version.release[:2] == release and each.version in allowed
    ]
    if not wheels:
        offered = ", ".join(map(str, offered_releases(machine)[-8:])) or "none"
        within = f" within torch{allowed}" if allowed else ""
        raise ToolchainError(
            f"the index has no PyTorch {release} for {machine}{within}",
            f"the newest that it has are: {offered}; if none, check pip's index settings",
        )
    # A CPU build lacks a few headers that are generated for CUDA.
    wheel = min(wheels, key=lambda each: (each.version.release, each.version.local == "cpu"))
    version = wheel.version.base_version
    pythons = (re.fullmatch(r"cp3(\d+)", tag.abi) for each in wheels for tag in each.tags)
    newest = max((int(found[1]) for found in pythons if found), default=99)

    def fill(folder: Path) -> None:
        say(f"cuwheel: fetching the headers of PyTorch {version} for {machine}")
        wanted = re.compile(r"torch/(?:include/|version\.py$)")
        _index().extract(wheel, lambda name: bool(wanted.match(name)), folder)
        if not (folder / "torch/version.py").exists() or not (folder / "torch/include").exists():
            raise ToolchainError(f"{wheel.link.redacted} holds no headers of PyTorch")
        (folder / _NEWEST_PYTHON).write_text(f"{newest}\n")

    description = f"Headers of PyTorch {version} for {machine}"
    return torch_in(kept_download(headers_name(version, machine), description, fill) / "torch")


def newest_python(torch: PyTorch) -> int:
    """Return the minor of the newest Python 3 that a fetched release has a wheel for."""
    return int(torch.folder.with_name(_NEWEST_PYTHON).read_text())


def fetch_included_parts(cuda_release: str, machine: str) -> Path:
    """Keep the headers of the libraries that ``at::cuda`` includes, for one CUDA release."""

    def fill(folder: Path) -> None:
        say(f"cuwheel: fetching the headers of cuBLAS, cuSOLVER and cuSPARSE {cuda_release}")
        for text in sorted(_parts_of_toolkit(cuda_release, machine)):
            part = parse_requirement(text)
            if any(name in part.name for name in INCLUDED_PARTS):
                wheel = _newest(part.name, part.specifier, machine)
                _index().extract(wheel, lambda name: "/include/" in name, folder)

    description = f"Headers of cuBLAS, cuSOLVER and cuSPARSE for CUDA {cuda_release}"
    return kept_download(part_headers_name(cuda_release), description, fill)


def _parts_of_toolkit(cuda_release: str, machine: str) -> set[str]:
    """List what NVIDIA's ``cuda-toolkit`` package requires for those libraries."""
    wheel = _newest("cuda-toolkit", SpecifierSet(f"=={cuda_release}.*"), machine)
    with tempfile.TemporaryDirectory() as scratch:
        _index().extract(wheel, lambda name: name.endswith("/METADATA"), Path(scratch, "files"))
        content = next(Path(scratch).rglob("METADATA")).read_bytes()
    declared = BytesHeaderParser().parsebytes(content).get_all("Requires-Dist", [])
    return requirements_for("cuda-toolkit", declared, INCLUDED_PARTS, {"platform_machine": machine})


def _newest(name: str, allowed: SpecifierSet, machine: str) -> IndexWheel:
    if wheels := [each for each in _wheels(name, machine) if each.version in allowed]:
        return max(wheels, key=lambda each: each.version)
    raise ToolchainError(f"the index has no {name}{allowed}", "check pip's index settings")


@functools.cache
def _wheels(name: str, machine: str) -> list[IndexWheel]:
    return [each for each in _index().wheels_of(name, machine) if not each.version.is_prerelease]
