"""The Pythons, compilers and packages that a release keeps beside the toolkits.

Each is a folder whose record is written last. One without a record is never used, and is made anew.
"""

import atexit
import functools
import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from cuwheel._console.credentials import without_credentials
from cuwheel._console.progress import working
from cuwheel._settings.user_cache import user_cache_dir
from cuwheel._toolchain.folders import folders_matching, is_writable
from cuwheel._toolchain.toolkits_folder import toolkits_dir
from cuwheel._toolchain.whole_installs import install_whole

RECORD = "cuwheel-download.json"
CONDA_LICENCES = "share/cuwheel-licences"
"""Where a conda prefix that cuwheel has made holds the licences of each package."""
_FORMAT = 1


def kept_download(
    name: str,
    description: str,
    fill: Callable[[Path], object],
    is_right: Callable[[Path], bool] = Path.is_dir,
) -> Path:
    """Return the folder of this name. Unless it is whole and right, ``fill`` makes it first."""
    places = download_places()
    if not is_writable(places[-1]):
        places.append(folder_for_this_run())

    def find() -> Path | None:
        for place in places:
            if _description(place / name) and is_right(place / name):
                return place / name
        return None

    def fill_and_record(folder: Path) -> Path:
        with working(description):
            fill(folder)
        record = {"format": _FORMAT, "description": without_credentials(description)}
        (folder / RECORD).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
        return folder

    # Pythons and virtual environments hold their own path, so each folder is made in its place.
    home = places[-1]
    return install_whole(find, fill_and_record, draft=home / name, lock=home / ".locks" / name)


def find_download(name: str) -> Path | None:
    """Return the whole folder of this name, if there is one."""
    for place in download_places():
        if _description(place / name):
            return place / name
    return None


def download_places() -> list[Path]:
    """List the toolkits folder and, if that is read-only, the one that takes what it lacks."""
    first = toolkits_dir()
    spare = user_cache_dir() / "toolkits"
    if first == spare or is_writable(first):
        return [first]
    return [first, spare]


@functools.cache
def folder_for_this_run() -> Path:
    """Return a private folder that is deleted when this process ends."""
    folder = tempfile.mkdtemp(prefix="cuwheel-downloads-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def short_digest(*facts: object) -> str:
    """Return a word for a folder's name that changes with any of these facts."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def kept_downloads() -> Iterator[tuple[str, Path]]:
    """Yield each whole folder with its description."""
    for place in download_places():
        for folder in folders_matching(place, "[a-z]*"):
            description = _description(folder)
            if description:
                yield without_credentials(description), folder


def _description(folder: Path) -> str:
    try:
        record = json.loads((folder / RECORD).read_bytes())
        return str(record["description"]) if record["format"] == _FORMAT else ""
    except (OSError, ValueError, KeyError, TypeError):
        return ""
