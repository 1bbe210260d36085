"""Which versions of PyTorch a project's requirements allow."""

from collections.abc import Iterable, Mapping
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from cuwheel._settings.values import OLDEST_TORCH, TorchRelease

FAR_FUTURE = TorchRelease(2, 99)
"""A requirement that allows this has no upper bound worth the name."""
_PATCHES = range(10)


def is_torch(line: str) -> bool:
    """Whether a requirement is for PyTorch."""
    try:
        return Requirement(line).name.lower() == "torch"
    except InvalidRequirement:
        return False  # setuptools says what is wrong with it.


def requires_torch(pyproject: Mapping[str, Any]) -> bool:
    """Whether a project asks for PyTorch, to build or to run."""
    to_build = pyproject.get("build-system", {}).get("requires", ())
    to_run = pyproject.get("project", {}).get("dependencies", ())
    return any(is_torch(str(line)) for line in (*to_build, *to_run))


def allowed_versions(
    lines: Iterable[str], environment: Mapping[str, str] | None = None
) -> SpecifierSet | None:
    """Return what requirements ask of PyTorch, on this machine or another. None if nothing."""
    is_required = False
    bounds = []
    for line in lines:
        if not is_torch(line):
            continue
        requirement = Requirement(line)
        if requirement.marker and not requirement.marker.evaluate(environment):
            continue
        is_required = True
        for bound in requirement.specifier:
            # A local label, as in ==2.12.0+cu130, names a build. All builds have the same headers.
            bounds.append(str(bound).partition("+")[0])
    return SpecifierSet(",".join(bounds)) if is_required else None


def allows(allowed: SpecifierSet, release: TorchRelease) -> bool:
    """Whether any version of a release is allowed."""
    return any(f"{release}.{patch}" in allowed for patch in _PATCHES)


def allowed_releases(allowed: SpecifierSet) -> list[TorchRelease]:
    """List the allowed releases that cuwheel can build for, up to ``FAR_FUTURE``."""
    releases = []
    for minor in range(OLDEST_TORCH.minor, FAR_FUTURE.minor + 1):
        release = TorchRelease(2, minor)
        if allows(allowed, release):
            releases.append(release)
    return releases
