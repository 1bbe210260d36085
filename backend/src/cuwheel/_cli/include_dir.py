"""``cuwheel include-dir``: find the headers of one build of an installed package."""

import argparse

from cuwheel._cli.check import cuda_versions
from cuwheel._merge.include_dir import include_dir
from cuwheel._settings.configuration import Configuration


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``cuwheel include-dir``."""
    parser.add_argument("package", help="the import name, such as cuda.core")
    parser.add_argument(
        "--cuda", required=True, type=_major, metavar="MAJOR", help="the major you are building for"
    )


def run(args: argparse.Namespace) -> int:
    """Print the folder to put on the include path."""
    home = Configuration().settings().cache_home
    print(include_dir(args.package, args.cuda, home / "include"))
    return 0


def _major(text: str) -> int:
    """Parse ``--cuda``, which must name one major."""
    major, *others = cuda_versions(text)
    if others:
        raise argparse.ArgumentTypeError("give one major")
    return major
