"""``cuwheel release``: the sdist and every Linux wheel, ready for PyPI."""

import argparse
import re
import tempfile
import warnings
from pathlib import Path

from cuwheel._cli.project_options import (
    add_project_arguments,
    config_settings,
    project_folder,
    refuse_cuda_setting,
    require_package,
)
from cuwheel._console.messages import warn
from cuwheel._console.progress import working
from cuwheel._release.children import leaving_no_children
from cuwheel._release.logs import log_folder
from cuwheel._release.shell import neutral_shell
from cuwheel._settings.configuration import read_pyproject
from cuwheel._settings.release_table import RELEASE_KEYS, release_settings
from cuwheel._toolchain.toolchain import require_linux
from cuwheel.errors import ProjectError

_OPTIONS = {
    "python": "VERSIONS",
    "machine": "MACHINES",
    "cuda": "VERSIONS",
    "torch": "RELEASES",
    "manylinux": "GLIBC",
    "exclude": "SONAMES",
    "test-torch": "RELEASES",
    "index": "URL",
    "size-limit": "SIZE",
}
_PROPER_NOUNS = ("CPython", "CUDA", "Python", "PyTorch")  # They keep their capitals in a help text.
_MOST_SHARDS = 1000
_PACKAGES = (
    "auditwheel",
    "build",
    "elftools",
    "installer",
    "pip",
    "rattler",
    "remotezip",
    "trove_classifiers",
    "twine",
    "yaml",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``cuwheel release``."""
    add_project_arguments(parser)
    for name, metavar in _OPTIONS.items():
        key = RELEASE_KEYS[name]
        text = f"{key.meaning.removesuffix('.')} (default: {key.default_text})".replace("`", "")
        if not text.startswith(_PROPER_NOUNS):
            text = text[0].lower() + text[1:]
        parser.add_argument(f"--{name}", action="append", dest=name, metavar=metavar, help=text)
    parser.add_argument(
        "--no-test", action="store_true", help="neither import the wheels nor run test-command"
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        help="stop unless PyPI will take the files, and every wheel has been imported",
    )
    parser.add_argument("--tag", help="stop unless this git tag names the project's version")
    sharding = parser.add_mutually_exclusive_group()
    sharding.add_argument(
        "--shard",
        type=_shard,
        metavar="I/N",
        help="run only share I of N of the compiles, and write them as one file",
    )
    sharding.add_argument(
        "--shards", type=Path, metavar="DIR", help="finish the release from the shards' files"
    )
    parser.add_argument(
        "-o",
        "--output-dir",
        type=Path,
        default="dist",
        metavar="DIR",
        help="the folder for the sdist and the wheels (default: dist)",
    )


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*(\d+)\s*(?:/|of)\s*(\d+)\s*", text, re.ASCII)
    if found:
        number, among = int(found[1]), int(found[2])
        if 1 <= number <= among <= _MOST_SHARDS:
            return number, among
    raise argparse.ArgumentTypeError(
        f"give I/N, as in 2/8, with I from 1 to N and N up to {_MOST_SHARDS}"
    )


def run(args: argparse.Namespace) -> int:
    """Make the release, or one shard of it, and print what it has written."""
    require_linux("`cuwheel release`", "make this system's wheel with `cuwheel build --cuda 12,13`")
    root = project_folder(args)
    refuse_cuda_setting(args)
    options = {}
    for name in _OPTIONS:
        given = getattr(args, name)
        if given:
            options[name] = ",".join(given)
    settings = release_settings(read_pyproject(root), options)
    if args.output_dir.exists() and not args.output_dir.is_dir():
        raise ProjectError(f"{args.output_dir} is a file", "give -o a folder")
    if args.strict and args.no_test:
        raise ProjectError("--strict needs every wheel to be imported", "leave out --no-test")
    for package in _PACKAGES:
        require_package(package, "release")
    from cuwheel._release.release import Release, ReleaseRequest
    from cuwheel._release.shards import Shard

    request = ReleaseRequest(
        root=root,
        settings=settings,
        config_settings=config_settings(args),
        test=not args.no_test,
        output_dir=args.output_dir,
        strict=args.strict,
        tag=args.tag,
        shards=args.shards.absolute() if args.shards else None,
        is_shard=args.shard is not None,
    )
    with (
        # A hook's Python warnings are raised again in this process, for each Python and major.
        warnings.catch_warnings(record=True) as raised,
        neutral_shell(),
        log_folder() as logs,
        tempfile.TemporaryDirectory(prefix="cuwheel-release-") as scratch,
        leaving_no_children(),
        working("release") as progress,
    ):
        release = Release(request, Path(scratch).resolve(), logs, progress)
        result = release.run_shard(Shard(*args.shard)) if args.shard else release.run()
    for text in dict.fromkeys(str(each.message) for each in raised):
        warn(_without_banner(text))
    print(result)
    return 0


def _without_banner(text: str) -> str:
    """Take the frame of stars and the empty lines out of one of setuptools' warnings."""
    lines = [line.strip() for line in text.splitlines() if line.strip("!* ")]
    return "\n  ".join(lines)
