"""``cuwheel index``: add wheels to a static package index."""

import argparse
from pathlib import Path

from cuwheel._console.messages import say, warn
from cuwheel._release.output_folder import FOR_INDEX
from cuwheel._release.static_index import add_to_index
from cuwheel._settings import values
from cuwheel.errors import ProjectError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="WHEEL", help="wheels and sdists, or folders of them"
    )
    parser.add_argument(
        "--files-url",
        metavar="URL",
        help="the folder that you will upload them to (default: copy them into the index)",
    )
    parser.add_argument(
        "-o", "--output-dir", type=Path, required=True, metavar="DIR", help="the index's folder"
    )


def run(args: argparse.Namespace) -> int:
    """Write the pages and the metadata files, and print their paths."""
    try:
        files_url = args.files_url and values.URL.parse(args.files_url)
    except ValueError as expected:
        raise ProjectError("--files-url is not valid", f"give {expected}") from None
    files: list[Path] = []
    for path in args.files:
        if not path.exists():
            raise ProjectError(f"{path} does not exist")
        # A folder with a for-index/ has the files for PyPI. Its sdist may be a stub, and once
        # the index listed that, it would refuse the real sdist of the same name.
        if (path / FOR_INDEX).is_dir():
            raise ProjectError(f"{path} has the files for PyPI", f"give {path / FOR_INDEX}")
        if path.name.endswith(".tar.gz") and (path.parent / FOR_INDEX / path.name).exists():
            warn(f"{path} is for PyPI; your own index takes the files in {path.parent / FOR_INDEX}")
        if path.is_dir():
            files += [*sorted(path.glob("*.whl")), *sorted(path.glob("*.tar.gz"))]
        elif not path.name.endswith(".whl.metadata"):  # An earlier run has left those.
            files.append(path)
    if not files:
        raise ProjectError("no wheel was given", "name the files, or the folder that holds them")
    for path in add_to_index(files, args.output_dir, files_url):
        print(path)
    if files_url:
        say(f"cuwheel: upload the files to {files_url}, each wheel with its .metadata")
    return 0
