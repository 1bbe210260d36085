"""``cuwheel init``: a new package, or the files that an existing project lacks."""

import argparse
import keyword
import re
import sys
from pathlib import Path

from cuwheel._cli import starter
from cuwheel._console.messages import say
from cuwheel._settings.configuration import read_pyproject
from cuwheel._settings.tables import spelled
from cuwheel._torch.requirement import requires_torch
from cuwheel.errors import ProjectError

_MOST_JOBS = 256  # In one matrix of GitHub Actions.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add(
        "project",
        nargs="?",
        default=".",
        type=Path,
        metavar="DIR",
        help="the folder to write into (default: the current one)",
    )
    add(
        "--binding",
        type=spelled,
        choices=starter.BINDINGS,
        default="cython",
        help="how a new package calls its CUDA code from Python (default: cython)",
    )
    add("--name", help="the project's name (default: the folder's)")
    add(
        "--shards",
        type=_count,
        default=0,
        metavar="N",
        help="have the workflow compile on N runners, and keep an index on GitHub Pages",
    )


def _count(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= _MOST_JOBS):
        raise argparse.ArgumentTypeError(f"give a number from 1 to {_MOST_JOBS}")
    return int(text)


def run(args: argparse.Namespace) -> int:
    """Write the files that are not there, and print their paths."""
    root: Path = args.project.resolve()
    is_new = not any(_is_part_of_a_project(entry) for entry in root.glob("*"))
    pyproject = read_pyproject(root)
    if is_new:
        project_name = _valid_name(args.name or root.name)
        files = starter.new_project(project_name, args.binding, args.shards)
    else:
        files = starter.project_files(args.shards, requires_torch(pyproject))
    for name, text in files.items():
        file = root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            with file.open("x", encoding="utf-8", newline="\n") as stream:
                stream.write(text)
            print(file)
        except FileExistsError:
            say(f"cuwheel: kept {file}")
    if is_new:
        say(f"cuwheel: in {root}, run: pip install -e . pytest && pytest")
    elif pyproject and pyproject.get("build-system", {}).get("build-backend") != "cuwheel.backend":
        lines = files["pyproject.toml"]
        say(f"cuwheel: to build with cuwheel, set this in pyproject.toml:\n\n{lines}")
    return 0


def _is_part_of_a_project(entry: Path) -> bool:
    """Whether an entry is more than what a new repository or environment starts with."""
    is_plain = re.match(r"\.|README|LICEN[CS]E|COPYING", entry.name, re.I)
    return not is_plain and not (entry / "pyvenv.cfg").exists()


def _valid_name(name: str) -> str:
    package = starter.package_name(name)
    is_valid = re.fullmatch(r"[A-Za-z](?:[\w.-]*[A-Za-z\d])?", name, re.ASCII)
    if not is_valid or keyword.iskeyword(package) or package in sys.stdlib_module_names:
        raise ProjectError(
            f"{name!r} cannot be the name of a project and of its package",
            "give --name one of letters, digits and -, that Python does not use itself",
        )
    return name
