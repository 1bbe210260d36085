"""``{site}`` and ``{generated}`` in the settings, which only a running build can fill in."""

import os
import re
from dataclasses import replace
from pathlib import Path

from cuwheel._engine.stage import WORK_DIR, Stage
from cuwheel._settings.model import BuildOptions
from cuwheel._toolchain.python import Python
from cuwheel._wheelfile.merged_package import build_folder
from cuwheel.errors import ProjectError

GENERATED = "{generated}"
GENERATED_DIR = f"{WORK_DIR}/generate"
SITE = "{site}"
SITE_DIR = f"{WORK_DIR}/site"

# In {site}/numpy/_core/*.h, `top` is numpy and `rest` is /_core. The match ends after `top`.
_SITE_PATH = re.compile(r"\{site\}(?:/(?P<top>[^/,:]+)(?=(?P<rest>(?:/[^/,:*?\[]+)*)))?")
_IN_STAGE = re.compile(rf"{re.escape(SITE_DIR)}\d*(?=/)")
_FOLDER_FIELDS = ("system_include_dirs", "include_dirs", "library_dirs")
_PATH_FIELDS = (*_FOLDER_FIELDS, "cxx_flags", "c_flags", "nvcc_flags", "link_flags")


def has_placeholder(path: str | Path) -> bool:
    """Whether a path starts in a folder that only a running build knows."""
    return str(path).startswith((GENERATED, SITE))


def as_written(name: str | Path) -> str:
    """Return a name in the stage with the placeholder that the user wrote for it."""
    return _IN_STAGE.sub(SITE, Path(name).as_posix().replace(GENERATED_DIR, GENERATED))


class Placeholders:
    """Turns placeholders into names in the stage, which are the same in every environment."""

    def __init__(self, python: Python, major: int, stage: Stage) -> None:
        self._python = python
        self._major = major
        self._stage = stage
        self._places: dict[str, list[Path]] = {}

    def fill(self, text: str, where: str) -> str:
        """Fill in a path or a flag. ``where`` names its setting in errors."""
        if GENERATED in text and not os.path.isdir(self._stage.path(GENERATED_DIR)):
            raise ProjectError(
                f"{where}: no command fills {GENERATED}",
                f'set generate = [["{{python}}", "gen.py", "{GENERATED}"]]',
            )
        text = text.replace(GENERATED, GENERATED_DIR)
        return _SITE_PATH.sub(lambda found: self._mounted(found["top"], found["rest"], where), text)

    def fill_options(self, options: BuildOptions, where: str) -> BuildOptions:
        """Fill in the folders and flags of the table whose dotted key is ``where``."""
        filled = {}
        for field in _PATH_FIELDS:
            key = f"{where}.{field.replace('_', '-')}"
            filled[field] = tuple(self.fill(text, key) for text in getattr(options, field))
        for field in _FOLDER_FIELDS:
            for given, name in zip(getattr(options, field), filled[field], strict=True):
                if given.startswith(SITE) and not os.path.isdir(self._stage.path(name)):
                    raise ProjectError(
                        f"{where}.{field.replace('_', '-')}: {given} is no folder",
                        f"it leads to {self._stage.with_real_paths(name)}",
                    )
        # Another package's headers are not for this project to mend.
        for name in filled["include_dirs"]:
            if name.startswith(SITE_DIR):
                filled["system_include_dirs"] += (name,)
        return replace(options, **filled)  # type: ignore[arg-type]

    def _mounted(self, top: str, rest: str, where: str) -> str:
        place = site_folder(self._python, self._major, top, rest, where)
        known = self._places.setdefault(top, [])
        if place not in known:
            known.append(place)
        number = known.index(place)
        folder = f"site{number}" if number else "site"
        return self._stage.mount(f"{folder}/{top}", place)


def with_site_folders(word: str, python: Python, major: int, where: str) -> str:
    """Fill in ``{site}`` with real paths, for a program that runs outside the stage."""

    def real_folder(found: re.Match[str]) -> str:
        return str(site_folder(python, major, found["top"], found["rest"], where))

    return _SITE_PATH.sub(real_folder, word)


def site_folder(python: Python, major: int, top: str | None, rest: str, where: str) -> Path:
    """Find what ``{site}/<top>`` means in a path that goes on with ``rest``."""
    if top is None:
        raise ProjectError(
            f"{where}: {SITE} stands alone",
            f"name what it must hold, as in {SITE}/cutlass_library/source/include",
        )
    places = [Path(entry, top).absolute() for entry in python.import_path]
    if top.isidentifier():
        places += python.package_folders(top)
    places = [build_folder(each, major) for each in places if os.path.exists(each)]
    if not places:
        raise ProjectError(
            f"{where}: no folder on the build's import path holds {top}",
            "add its package to [build-system] requires, and without isolation install it",
        )
    # A namespace such as nvidia/ may be spread over several folders.
    for place in places:
        if os.path.exists(f"{place}{rest}"):
            return place
    return places[0]
