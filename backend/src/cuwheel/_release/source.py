"""The sdist that every wheel of a release is built from."""

import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from email.parser import BytesHeaderParser
from pathlib import Path

from cuwheel._project.layout import ProjectLayout
from cuwheel._release.frontend import Frontend
from cuwheel._release.logs import Log
from cuwheel._release.shell import date_for_version
from cuwheel._settings.configuration import Configuration, read_pyproject
from cuwheel._settings.model import Settings
from cuwheel._toolchain.python import running_python

SettingTexts = Mapping[str, Sequence[str]]
"""The ``-C`` arguments."""


@dataclass(frozen=True)
class Source:
    """A project's sdist, and what its hooks say of it."""

    sdist: Path
    layout: ProjectLayout
    requires_python: str
    requirements: Sequence[str]
    extras: Sequence[str]
    version: str = ""
    pkg_info: bytes = b""

    def unpack(self, scratch: Path) -> Path:
        """Return a fresh copy of the tree, since a build script may write into it."""
        folder = Path(tempfile.mkdtemp(prefix="tree-", dir=scratch))
        with tarfile.open(self.sdist) as archive:
            # It is our own file. Python 3.11 got the `filter` argument only in 3.11.4.
            archive.extraction_filter = lambda member, _: member
            archive.extractall(folder)
        (tree,) = folder.iterdir()
        return tree


def build_source(root: Path, config_settings: SettingTexts, scratch: Path, log: Log) -> Source:
    """Build the sdist with the running Python, so that a fault shows before any large download."""
    source = _build_sdist(root, config_settings, scratch, log, {})
    today = date_for_version(source.version)
    if today:
        dated = _build_sdist(root, config_settings, scratch, log, {"SOURCE_DATE_EPOCH": today})
        # A version that stays the same only looks like the default date, as a fixed 20.1.1 does.
        if dated.version != source.version:
            return dated
    return source


def _build_sdist(
    root: Path, config_settings: SettingTexts, scratch: Path, log: Log, variables: Mapping[str, str]
) -> Source:
    python = running_python()
    label = python.cache_tag.replace("cpython-3", "3.")
    with log.naming_errors():
        frontend = Frontend(
            root, Path(python.executable), label, for_hooks(config_settings), scratch, log
        )
        frontend.variables |= variables
        result = frontend.build_sdist()
    with tarfile.open(result.file) as archive:
        stream = archive.extractfile(f"{result.file.name.removesuffix('.tar.gz')}/PKG-INFO")
        assert stream is not None
        pkg_info = stream.read()
    metadata = BytesHeaderParser().parsebytes(pkg_info)
    return Source(
        result.file,
        result.handover.layout,
        metadata.get("Requires-Python", ""),
        metadata.get_all("Requires-Dist", []),
        metadata.get_all("Provides-Extra", []),
        metadata["Version"],
        pkg_info,
    )


def for_hooks(config_settings: SettingTexts) -> dict[str, str | Sequence[str]]:
    """Return the settings as frontends pass them: a key that was given once has no list."""
    return {key: texts[0] if len(texts) == 1 else texts for key, texts in config_settings.items()}


class ReleaseConfiguration(Configuration):
    """A project's settings, with some of them decided by the release."""

    def __init__(self, root: Path, config_settings: SettingTexts, **decided: object) -> None:
        super().__init__(read_pyproject(root), config_settings)
        self._decided = decided

    def _resolve(self, major: int | None) -> Settings:
        return replace(super()._resolve(major), **self._decided)  # type: ignore[arg-type]

    @property
    def limited_api(self) -> tuple[int, int] | None:
        """``limited-api`` as it is set, whether or not the running Python could build for it."""
        given = [each.general for each in self._layers if "limited-api" in each.general]
        return given[-1]["limited-api"] if given else None
