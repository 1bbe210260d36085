"""The file in which an sdist says what the tree's wheel holds.

An unpacked sdist has no version control to ask for the data files, and holds files that only the
compilers need.
"""

import json
from collections.abc import Set
from pathlib import Path
from typing import NamedTuple

from cuwheel.errors import ProjectError

FILE_NAME = "cuwheel-sdist.json"


class SdistRecord(NamedTuple):
    """The data files of each package, and the other files of the sdist that lie in packages."""

    data: dict[str, list[str]]
    not_in_wheel: Set[Path]


def read_sdist_record(root: Path) -> SdistRecord | None:
    """Return the record, if the project is an unpacked sdist that has one."""
    path = root / FILE_NAME
    if not path.is_file() or not (root / "PKG-INFO").exists():
        return None
    try:
        content = json.loads(path.read_bytes())
        not_in_wheel = {Path(name) for name in content["not_in_wheel"]}
        return SdistRecord(dict(content["data"]), not_in_wheel)
    except (ValueError, KeyError, TypeError):
        raise ProjectError(f"{path} is damaged", "unpack the sdist again") from None


def write_sdist_record(tree: Path, record: SdistRecord) -> None:
    """Put the record into the folder that becomes the sdist."""
    # With forward slashes, so that one made on Windows serves everywhere.
    left_out = sorted(file.as_posix() for file in record.not_in_wheel)
    data = {}
    for package, names in record.data.items():
        data[package] = [Path(name).as_posix() for name in names]
    content = {"format": 1, "data": data, "not_in_wheel": left_out}
    (tree / FILE_NAME).write_text(json.dumps(content, indent=2, sort_keys=True) + "\n")
