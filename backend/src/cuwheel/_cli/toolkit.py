"""``cuwheel toolkit install`` and ``cuwheel toolkit list``."""

import argparse

from cuwheel._core.settings import values
from cuwheel._core.toolchain.downloads import kept_downloads
from cuwheel._core.toolchain.installs import Install, installed_toolkits, toolkits_dir
from cuwheel._core.toolchain.parts import PARTS
from cuwheel.errors import ToolchainError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    actions = parser.add_subparsers(dest="action", required=True)
    install = actions.add_parser("install", help="install a toolkit from conda-forge")
    install.add_argument("version", help="12, 13, or a minor such as 12.9")
    install.add_argument(
        "--with",
        dest="parts",
        action="extend",
        type=values.NAMES.parse,
        default=[],
        metavar="PARTS",
        help=f"more parts, separated by commas: {', '.join(part.name for part in PARTS)}",
    )
    actions.add_parser("list", help="list the toolkits, and all that releases have installed")


def run(args: argparse.Namespace) -> int:
    """Install or list toolkits."""
    if args.action == "list":
        lines = [_describe(install) for install in installed_toolkits()]
        lines += (f"{description}: {folder}" for description, folder in kept_downloads())
        print("\n".join(lines) or f"No toolkit is installed in {toolkits_dir()}")
        return 0
    from cuwheel._core.toolchain.installer import install_toolkit

    try:
        request = values.cuda_request(args.version)
    except ValueError as expected:
        raise ToolchainError(f"{args.version!r} is not valid", f"give {expected}") from None
    print(_describe(install_toolkit(request, args.parts)))
    return 0


def _describe(install: Install) -> str:
    parts = f" with {', '.join(install.parts)}" if install.parts else ""
    return f"CUDA {install.version[0]}.{install.version[1]}{parts}: {install.root}"
