"""``cuwheel release``: the sdist and every Linux wheel, ready for PyPI."""

import argparse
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
}
_PACKAGES = (
    "auditwheel",
    "build",
    "elftools",
    "installer",
    "pip",
    "rattler",
    "remotezip",
    "twine",
    "yaml",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``cuwheel release``."""
    add_project_arguments(parser)
    for name, metavar in _OPTIONS.items():
        key = RELEASE_KEYS[name]
        text = f"{key.meaning.removesuffix('.')} (default: {key.default_text})".replace("`", "")
        parser.add_argument(f"--{name}", action="append", dest=name, metavar=metavar, help=text)
    parser.add_argument(
        "--no-test", action="store_true", help="neither import the wheels nor run test-command"
    )
    parser.add_argument(
        "-o", "--output-dir", type=Path, default="dist", metavar="DIR", help="(default: dist)"
    )


def run(args: argparse.Namespace) -> int:
    """Make the release, and print its table."""
    require_linux()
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
    for package in _PACKAGES:
        require_package(package, "release")
    from cuwheel._release.release import Release, ReleaseRequest

    request = ReleaseRequest(
        root, settings, config_settings(args), not args.no_test, args.output_dir
    )
    with (
        # A hook's Python warnings are raised again in this process, for each Python and major.
        warnings.catch_warnings(record=True) as raised,
        neutral_shell(),
        log_folder() as logs,
        tempfile.TemporaryDirectory(prefix="cuwheel-release-") as scratch,
        leaving_no_children(),
    ):
        table = Release(request, Path(scratch).resolve(), logs).run()
    for text in dict.fromkeys(str(each.message) for each in raised):
        warn(text)
    print(table)
    return 0
