"""Gather what a selector must know of the builds to choose among them."""

from collections.abc import Sequence

from cuwheel._merge.input_majors import folder_spelling, name_without_cuda
from cuwheel._merge.input_wheels import InputWheel
from cuwheel._merge.merged_requirements import ByExtra, extra_for_major
from cuwheel._torch.installation import LIBRARY_DLLS, LIBRARY_FILES
from cuwheel._wheelfile.binaries.nvidia import is_nvidia_library, oldest_gpu
from cuwheel._wheelfile.binaries.sonames import nvidia_library

# These distributions' major version is CUDA's, and a build works with no other major of them.
# cuda-python pins cuda-bindings.
_BINDINGS = ("cuda_bindings", "cuda_python")
_TOOLKIT = "cuda_toolkit"


def facts_for_choice(wheels: Sequence[InputWheel]) -> dict[str, object]:
    """Return the arguments of the selector's ``choose`` that describe the builds."""
    of_torch = (*LIBRARY_FILES, *LIBRARY_DLLS)
    return {
        "gpu_code": {wheel.major: _gpu_code(wheel) for wheel in wheels},
        "versioned": _versioned_distributions(wheels),
        "needs": _distinctive_needs(wheels),
        "links_torch": any(_loaded(wheel).intersection(of_torch) for wheel in wheels),
    }


def facts_of_requirements(
    wheels: Sequence[InputWheel], name: str, merged: ByExtra
) -> dict[str, object]:
    """Return what the distribution requires, and each major's extra with NVIDIA's libraries."""
    required: set[str] = set()
    extras = {}
    for wheel in wheels:
        required |= _required(wheel)
        extra = extra_for_major("", wheel.major)
        if merged[extra]:
            extras[wheel.major] = f"{name}[{extra}]", sorted(_libraries(wheel))
    return {"distribution": folder_spelling(name), "requires": sorted(required), "extras": extras}


def distributions_that_count(wheels: Sequence[InputWheel]) -> set[str]:
    """Return the distributions that bear on the choice if they are installed."""
    distributions = set(_versioned_distributions(wheels))
    for names in _distinctive_needs(wheels).values():
        for name in names:
            if not is_nvidia_library(name):
                distributions.add(name)
    return distributions


def _gpu_code(wheel: InputWheel) -> tuple[int, list[str], int]:
    """Return the toolkit's oldest GPU, the build's archs, and the driver that its PTX needs."""
    found: set[str] = set()
    ptx_version = 0
    for binary in wheel.binaries.values():
        is_nvidias = binary.linkage and nvidia_library(binary.linkage.soname)
        if not is_nvidias:
            found.update(binary.archs)
            ptx_version = max(ptx_version, binary.ptx_version)
    if found:
        # A static library may bring more archs than the project's own code has.
        archs = found.intersection(wheel.build.archs) or found
    else:
        archs = {name for name in wheel.build.archs if _is_arch(name)}
    return oldest_gpu(wheel.major), sorted(archs), ptx_version or _recorded_version(wheel)


def _recorded_version(wheel: InputWheel) -> int:
    """Return 12090 for a build of CUDA 12.9, and 12000 if only its major is known."""
    minor = wheel.build.cuda.partition(".")[2].partition(".")[0]
    if minor.isdecimal():
        return 1000 * wheel.major + 10 * int(minor)
    return 1000 * wheel.major


def _is_arch(name: str) -> bool:
    kind, _, code = name.partition("_")
    return kind in ("sm", "compute") and code.rstrip("af").isdecimal()


def _required(wheel: InputWheel) -> set[str]:
    """Return the distributions that the build cannot do without.

    Projects such as cuda-core list them in a cuNN extra.
    """
    names = set()
    for extra in ("", f"cu{wheel.major}"):
        for requirement in wheel.requirements.get(extra, []):
            names.add(folder_spelling(requirement.name))
    return names


def _versioned_distributions(wheels: Sequence[InputWheel]) -> list[str]:
    """Return the distributions whose installed version tells the selector the CUDA major."""
    required: set[str] = set()
    for wheel in wheels:
        required |= _required(wheel)
    names: list[str] = []
    if required.intersection(_BINDINGS):
        names += _BINDINGS
    if _TOOLKIT in required:
        names.append(_TOOLKIT)
    return names


def _distinctive_needs(wheels: Sequence[InputWheel]) -> dict[int, list[str]]:
    """Return each build's CUDA libraries and distributions, without those that all builds need."""
    needs = {wheel.major: _libraries(wheel) | _cuda_distributions(wheel) for wheel in wheels}
    common = set.intersection(*needs.values())
    return {major: sorted(names - common) for major, names in needs.items()}


def _libraries(wheel: InputWheel) -> set[str]:
    """Return the NVIDIA libraries that the wheel's binaries load and that it does not ship."""
    return {name for name in _loaded(wheel) if is_nvidia_library(name)}


def _loaded(wheel: InputWheel) -> set[str]:
    """Return the libraries that the wheel's binaries load from elsewhere."""
    shipped = {path.rpartition("/")[2] for path in wheel.site_files}
    needed: set[str] = set()
    for binary in wheel.binaries.values():
        if binary.linkage:
            needed.update(binary.linkage.needed)
    return needed - shipped


def _cuda_distributions(wheel: InputWheel) -> set[str]:
    """Return the required distributions that are NVIDIA's or are named for a CUDA major."""
    itself = folder_spelling(wheel.original.name)
    names = set()
    for name in _required(wheel) - {itself}:
        if name.startswith("nvidia_") or name_without_cuda(name) != name:
            names.add(name)
    return names
