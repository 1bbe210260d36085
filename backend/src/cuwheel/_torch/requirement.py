"""Which versions of PyTorch a project's requirements allow."""

from collections.abc import Iterable, Mapping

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


def allowed_versions(
    lines: Iterable[str], environment: Mapping[str, str] | None = None
) -> SpecifierSet | None:
    """Return what requirements ask of PyTorch, on this machine or another. None if nothing."""
    named = map(Requirement, filter(is_torch, lines))
    wanted = [each for each in named if not each.marker or each.marker.evaluate(environment)]
    if not wanted:
        return None
    # A local label, as in ==2.12.0+cu130, names a build. All builds have the same headers.
    parts = (str(part).partition("+")[0] for each in wanted for part in each.specifier)
    return SpecifierSet(",".join(parts))


def allows(allowed: SpecifierSet, release: TorchRelease) -> bool:
    """Whether any version of a release is allowed."""
    return any(f"{release}.{patch}" in allowed for patch in _PATCHES)


def allowed_releases(allowed: SpecifierSet) -> list[TorchRelease]:
    """List the allowed releases that cuwheel can build for, up to ``FAR_FUTURE``."""
    minors = range(OLDEST_TORCH.minor, FAR_FUTURE.minor + 1)
    return [release for minor in minors if allows(allowed, release := TorchRelease(2, minor))]
