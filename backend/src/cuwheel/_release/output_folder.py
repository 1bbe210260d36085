"""Put finished files into the output folder, for ``cuwheel release`` and ``cuwheel build``."""

import filecmp
import re
import shutil
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import (
    InvalidSdistFilename,
    InvalidWheelFilename,
    parse_sdist_filename,
    parse_wheel_filename,
)

from cuwheel._console.messages import say

FOR_INDEX = "for-index"
"""The output's subfolder for a project's own index."""


def deliver(files: Sequence[Path], folder: Path) -> list[Path]:
    """Put all of a release's files into the folder or none, and return their new paths.

    Files of the project's other versions are set aside, so that an upload takes just this one.
    """
    folder.mkdir(parents=True, exist_ok=True)
    delivered = [folder / file.name for file in files]
    for path in delivered:
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder")
    with tempfile.TemporaryDirectory(prefix=".cuwheel-release-", dir=folder) as drafts:
        for file in files:
            shutil.copyfile(file, Path(drafts, file.name))
        # Ctrl-C has to wait, or it could leave only some of the files in place.
        old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
        try:
            for path in delivered:
                if path.exists() and not filecmp.cmp(path, Path(drafts, path.name), shallow=False):
                    _move_to_previous(path)
                Path(drafts, path.name).replace(path)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, old_mask)
    name, version = _name_and_version(delivered[0])
    for other in sorted([*folder.glob("*.whl"), *folder.glob("*.tar.gz")]):
        other_name, other_version = _name_and_version(other)
        if other_name == name and other_version != version and other not in delivered:
            _move_to_previous(other)
    for wheel in delivered:
        if wheel.suffix == ".whl":
            set_aside_superseded(wheel)
    for other in sorted(set(folder.glob("*.whl")).difference(delivered)):
        if _name_and_version(other) == (name, version):
            say(f"cuwheel: {other} is not from this run, and an upload would take it too")
    return delivered


def set_aside_superseded(wheel: Path) -> None:
    """Move the wheels that this one replaces to ``previous/``, so that ``*.whl`` means the new one.

    Wheels for other projects, Pythons, systems and machines stay.
    """
    for other in sorted(wheel.parent.glob("*.whl")):
        if other != wheel and _identity(other) == _identity(wheel):
            _move_to_previous(other)


def set_aside_like(wheel: Path) -> None:
    """Move an earlier wheel at this path to ``previous/``, with any that it would replace."""
    set_aside_superseded(wheel)
    if wheel.exists():
        _move_to_previous(wheel)


def set_aside_index_files(sdist: Path) -> None:
    """Move an earlier release's ``for-index/`` to ``previous/``, unless another project uses it."""
    stale = sdist.parent / FOR_INDEX
    files = [*stale.glob("*.whl"), *stale.glob("*.tar.gz")]
    projects_there = {_name_and_version(file)[0] for file in files}
    project, _ = _name_and_version(sdist)
    if projects_there != {project}:
        return
    place = _place_in_previous(stale)
    stale.rename(place / FOR_INDEX)
    say(f"cuwheel: this release has no `index`; moved the earlier {FOR_INDEX}/ to {place}")


def _move_to_previous(file: Path) -> None:
    place = _place_in_previous(file)
    file.replace(place / file.name)
    say(f"cuwheel: moved the earlier {file.name} to {place}")


def _place_in_previous(path: Path) -> Path:
    """Make ``previous/``, or a numbered folder there if something else has the path's name."""
    previous = path.parent / "previous"
    place = previous
    number = 1
    # filecmp calls two folders different, so a folder is never replaced.
    while (place / path.name).exists() and not filecmp.cmp(path, place / path.name, shallow=False):
        number += 1
        place = previous / str(number)
    place.mkdir(parents=True, exist_ok=True)
    return place


def _name_and_version(file: Path) -> tuple[object, object]:
    parse = parse_wheel_filename if file.suffix == ".whl" else parse_sdist_filename
    try:
        return parse(file.name)[:2]
    except (InvalidWheelFilename, InvalidSdistFilename):
        return None, None


def _identity(wheel: Path) -> object:
    """Return a key that is equal for wheels of one project, Python, system and machine."""
    try:
        name, _, _, tags = parse_wheel_filename(wheel.name)
    except InvalidWheelFilename:
        return None
    targets = set()
    for tag in tags:
        # A repair turns linux into manylinux, and the version of the system may change.
        platform = re.sub(r"^manylinux(\d+|_\d+_\d+)", "linux", tag.platform)
        platform = re.sub(r"^(musllinux|macosx)_\d+_\d+", r"\1", platform)
        targets.add((tag.interpreter, tag.abi, platform))
    return name, targets
