"""Which PyTorch releases a wheel holds, so that it never claims more."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cuwheel._release.matrix import Variant, markers_of
from cuwheel._release.source import Source
from cuwheel._settings.values import OLDEST_TORCH, TorchRelease
from cuwheel._torch.extension.reading import TorchUse
from cuwheel._torch.installation import PyTorch
from cuwheel._torch.release.headers import (
    NotOnTheIndex,
    fetch_torch,
    has_build_for,
    offered_releases,
)
from cuwheel._torch.requirement import (
    FAR_FUTURE,
    allowed_releases,
    allowed_versions,
    allows,
    is_torch,
)
from cuwheel.errors import ProjectError, ToolchainError


class TorchChoice(NamedTuple):
    """The PyTorch of one wheel."""

    releases: tuple[TorchRelease, ...]
    """Those whose headers it is built against."""
    declared: SpecifierSet
    """What the project's requirement allows."""
    is_stable: bool
    narrowing: str = ""
    """What is added to that in the wheel, where it holds fewer releases."""

    @property
    def allowed(self) -> SpecifierSet:
        """What the wheel's requirement allows."""
        return self.declared & self.narrowing

    def __str__(self) -> str:
        if self.is_stable:
            return f"{allowed_releases(self.allowed)[0]}+"
        return ",".join(map(str, self.releases))

    def serves(self, release: TorchRelease) -> bool:
        """Whether the wheel is for this release."""
        return allows(self.allowed, release) if self.is_stable else release in self.releases

    def holding(self, releases: tuple[TorchRelease, ...]) -> "TorchChoice":
        """Return the choice of a wheel that has only these of the releases."""
        if releases == self.releases:
            return self
        return self._replace(releases=releases, narrowing=specifier_for(releases))


def choose_torch(
    uses: Sequence[TorchUse], source: Source, asked: Sequence[TorchRelease], variant: Variant
) -> TorchChoice:
    """Return the releases that were asked for, or else all that the requirement allows."""
    markers = markers_of(variant.python, variant.machine)
    declared = None
    for extra in ("", *source.extras):
        declared = allowed_versions(source.requirements, markers | {"extra": extra})
        if declared is not None:
            break
    allowed = SpecifierSet() if declared is None else declared
    shown = "names no `torch`" if declared is None else f"asks for torch{declared}"
    possible = allowed_releases(allowed)
    outside = [release for release in asked if release not in possible]
    if outside:
        raise ProjectError(
            f"the project {shown}, which leaves out PyTorch {outside[0]}", "change one of the two"
        )
    if not possible:
        raise ProjectError(f"the project {shown}, and cuwheel builds for {OLDEST_TORCH} and newer")

    if all(use.is_stable for use in uses):
        floor = max(use.target_version or possible[0] for use in uses)
        if _allows_before(allowed, floor):
            raise _overclaim(shown, f"it runs from PyTorch {floor} on", f">={floor}")
        built_against = asked[0] if asked else possible[0]
        return TorchChoice((built_against,), allowed, is_stable=True)
    releases = tuple(asked or possible)
    is_open_ended = FAR_FUTURE in possible
    if declared is None or (_allows_before(allowed, OLDEST_TORCH) and not asked):
        wanted = f">={possible[0]}" if is_open_ended else specifier_for(possible)
        raise _overclaim(shown, f"cuwheel builds for {OLDEST_TORCH} and newer", wanted)
    if is_open_ended and not asked:
        # The sdist stays open to later releases, and the wheel holds those that there are.
        offered = offered_releases(variant.machine)
        on_index = tuple(release for release in possible if release in offered)
        releases = on_index or releases[:1]
    if list(releases) == possible and not _allows_before(allowed, OLDEST_TORCH):
        return TorchChoice(releases, declared, is_stable=False)
    return TorchChoice(releases, declared, is_stable=False, narrowing=specifier_for(releases))


def fetch_choice(choice: TorchChoice, variant: Variant) -> list[PyTorch]:
    """Fetch the headers, and return those of the releases that exist for a variant's Python."""
    torches = []
    for release in choice.releases:
        try:
            torches.append(fetch_torch(release, variant.machine, choice.allowed))
        except NotOnTheIndex as error:
            if not torches:
                raise
            fetched = choice.releases[: len(torches)]
            hint = _hint_to_require(specifier_for(fetched))
            raise ToolchainError(f"{error.message}, so no wheel can hold it", hint) from None
    if choice.is_stable:  # Later releases serve later Pythons.
        return torches
    return [each for each in torches if has_build_for(each, variant.python.minor, variant.machine)]


def specifier_for(releases: Sequence[TorchRelease]) -> str:
    """Return the specifier that allows just these releases."""
    first, last = releases[0], releases[-1]
    specifier = f">={first},<{last.major}.{last.minor + 1}"
    for minor in range(first.minor, last.minor):
        release = TorchRelease(first.major, minor)
        if release not in releases:
            specifier += f",!={release}.*"
    return specifier


def narrowed_metadata(metadata: str, narrowing: str) -> str:
    """Return a wheel's METADATA with a specifier added to each requirement for PyTorch."""

    def narrowed(line: re.Match[str]) -> str:
        if not is_torch(line[1]):
            return line[0]
        requirement = Requirement(line[1])
        requirement.specifier = _tightest(requirement.specifier & narrowing)
        return f"Requires-Dist: {requirement}"

    headers, blank, description = metadata.partition("\n\n")
    return re.sub(r"(?m)^Requires-Dist: *(.+)", narrowed, headers) + blank + description


def _tightest(specifier: SpecifierSet) -> SpecifierSet:
    """Keep only the highest ``>=`` and the lowest ``<``, which imply the others."""
    kept = [each for each in specifier if each.operator not in (">=", "<")]
    lower = [each for each in specifier if each.operator == ">="]
    upper = [each for each in specifier if each.operator == "<"]
    if lower:
        kept.append(max(lower, key=lambda each: Version(each.version)))
    if upper:
        kept.append(min(upper, key=lambda each: Version(each.version)))
    return SpecifierSet(",".join(map(str, kept)))


def _allows_before(allowed: SpecifierSet, floor: TorchRelease) -> bool:
    for major in (1, 2):
        for minor in range(FAR_FUTURE.minor):
            release = TorchRelease(major, minor)
            if release < floor and allows(allowed, release):
                return True
    return False


def _overclaim(shown: str, cause: str, specifier: str) -> ProjectError:
    return ProjectError(
        f"the project {shown}, so the wheel would claim more than it holds: {cause}",
        _hint_to_require(specifier),
    )


def _hint_to_require(specifier: str) -> str:
    return f'under [project], write dependencies = ["torch{specifier}"]'
