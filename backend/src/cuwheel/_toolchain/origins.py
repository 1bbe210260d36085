"""conda and pip note where each package came from. Take the credentials out of those notes.

The toolkits folder ends up in CI caches and container images, where others can read it.
"""

import contextlib
import glob
import json
import re
import shutil
from pathlib import Path

from cuwheel._console.credentials import without_credentials
from cuwheel._toolchain.downloads import RECORD, download_places
from cuwheel._toolchain.folders import folders_matching

_CONDA_FORGE = "https://conda.anaconda.org/conda-forge/"
_CONDA_CHANNEL = re.compile(r'"channel":\s*"([^"]*)"')
_OTHER_NOTES = (
    RECORD,
    "*.dist-info/direct_url.json",
    "lib/python*/site-packages/*.dist-info/direct_url.json",
)


def forget_origins_in_toolkits() -> None:
    """Clean all that is kept, since cuwheel 0.1.0 left credentials there."""
    for place in download_places():
        shutil.rmtree(place / ".index", ignore_errors=True)
        for folder in (*folders_matching(place, "*"), place / ".partial/prefix"):
            # What is read-only or damaged stays as it is.
            with contextlib.suppress(OSError, ValueError, KeyError):
                forget_origins(folder)


def forget_origins(folder: Path) -> None:
    """Clean one conda prefix, virtual environment or folder of packages."""
    for name in glob.glob("conda-meta/*.json", root_dir=folder):
        _name_conda_forge(folder / name)
    for pattern in _OTHER_NOTES:
        for name in glob.glob(pattern, root_dir=folder):
            text = (folder / name).read_text("utf-8")
            if without_credentials(text) != text:
                _replace(folder / name, without_credentials(text))


def _name_conda_forge(file: Path) -> None:
    """Drop a mirror's whole address, since any part of it may be a token."""
    text = file.read_text("utf-8")
    if set(_CONDA_CHANNEL.findall(text)) <= {_CONDA_FORGE}:
        return
    record = json.loads(text)
    record["channel"] = _CONDA_FORGE
    record["url"] = f"{_CONDA_FORGE}{record['subdir']}/{record['fn']}"
    _replace(file, json.dumps(record, indent=2))


def _replace(file: Path, text: str) -> None:
    """Write a file in one step, since another release may be reading it."""
    draft = file.with_name(f".{file.name}.new")
    draft.write_text(text, "utf-8")
    draft.replace(file)
