"""The files that a project keeps to itself, and that cuwheel therefore never adds to an archive."""

import logging
import os
from collections.abc import Collection
from enum import Enum
from pathlib import Path

from setuptools import Distribution
from setuptools.command.egg_info import FileList, manifest_maker

from cuwheel._project.ignored import ignored_among


class Reason(Enum):
    """Why a file is withheld, in the words of a message."""

    IGNORED = "git ignores it"
    EXCLUDED = "MANIFEST.in excludes it"
    OUTSIDE = "it is a link that leaves the project"


def withheld_among(distribution: Distribution, files: Collection[Path]) -> dict[Path, Reason]:
    """Return those that git ignores or ``MANIFEST.in`` excludes, each with that reason."""
    if not files:
        return {}
    reasons = dict.fromkeys(ignored_among(Path.cwd(), files), Reason.IGNORED)
    targets = {file: Path(os.path.relpath(file.resolve())) for file in files}
    excluded = excluded_by_manifest(distribution, {*files, *targets.values()})
    for file, target in targets.items():
        if file in excluded or target in excluded:
            reasons[file] = Reason.EXCLUDED
    return reasons


def private_among(files: Collection[Path]) -> set[Path]:
    """Return the withheld ones that ``MANIFEST.in`` does not ask for, in a build from the tree."""
    distribution = Distribution()  # The manifest's commands take nothing from it.
    withheld = set(withheld_among(distribution, files))
    return withheld - included_by_manifest(distribution, withheld)


def excluded_by_manifest(distribution: Distribution, files: Collection[Path]) -> set[Path]:
    """Return those that ``MANIFEST.in`` would take out of a list that started with them."""
    return set(files) - _after_manifest(distribution, files, start=files)


def included_by_manifest(distribution: Distribution, files: Collection[Path]) -> set[Path]:
    """Return those that ``MANIFEST.in`` asks for."""
    return set(files) & _after_manifest(distribution, files, start=())


def _after_manifest(
    distribution: Distribution, files: Collection[Path], start: Collection[Path]
) -> set[Path]:
    if not files or not os.path.exists(manifest_maker.template):
        return set(start)
    maker = manifest_maker(distribution)
    maker.filelist = FileList()
    maker.filelist.files = [str(file) for file in start]
    maker.filelist.set_allfiles([str(file) for file in files])  # Or it would list the whole tree.
    # setuptools has warned already of each pattern that matches nothing.
    earlier = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        maker.read_template()
    finally:
        logging.disable(earlier)
    return {Path(os.path.normpath(name)) for name in maker.filelist.files}
