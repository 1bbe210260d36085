"""``cuwheel toolkit install`` and ``cuwheel toolkit list``."""

import argparse
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from cuwheel._cli.project_options import require_package
from cuwheel._settings import values
from cuwheel._toolchain.discovery import find_toolkit
from cuwheel._toolchain.downloads import kept_downloads
from cuwheel._toolchain.parts import PARTS
from cuwheel._toolchain.toolkits_folder import Install, installed_toolkits, toolkits_dir
from cuwheel._torch.matching_toolkit import lacks_included_parts
from cuwheel.errors import ToolchainError

_T = TypeVar("_T")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    actions = parser.add_subparsers(dest="action", required=True)
    install = actions.add_parser("install", help="install a toolkit from conda-forge")
    install.add_argument("version", nargs="?", help="12, 13, or a minor such as 12.9")
    install.add_argument(
        "--torch", metavar="RELEASES", help="fetch the headers of these PyTorch releases too"
    )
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
        for description, folder in kept_downloads():
            lines.append(f"{description}: {folder}")
        print("\n".join(lines) or f"No toolkit is installed in {toolkits_dir()}")
        return 0
    if args.version is None and (args.parts or args.torch is None):
        raise ToolchainError("no version of CUDA was given", "give 12, 13, or a minor such as 12.9")
    request = None if args.version is None else _parsed(values.cuda_request, args.version)
    releases = () if args.torch is None else _parsed(values.torch_releases, args.torch)
    if request:
        from cuwheel._toolchain.toolkit_download import install_toolkit

        print(_describe(install_toolkit(request, args.parts)))
    if releases:
        for line in fetch_torch_headers(releases, [request] if request else None):
            print(line)
    return 0


def fetch_torch_headers(
    releases: Iterable[values.TorchRelease], requests: Sequence[values.CudaRequest] | None
) -> Iterator[str]:
    """Fetch what these releases need to compile with some toolkits, or with all that are here."""
    for package in ("pip", "remotezip"):
        require_package(package, "toolkits")
    from packaging.specifiers import SpecifierSet

    from cuwheel._torch.release.headers import fetch_included_parts, fetch_torch
    from cuwheel._torch.release.symbol_lists import fetch_symbols

    machine = os.uname().machine
    for release in releases:
        torch = fetch_torch(release, machine, SpecifierSet())
        fetch_symbols(torch, machine, with_cuda=True)
        yield f"Headers of {torch}: {torch.folder.parent}"
    for request in requests or [values.CudaRequest(12), values.CudaRequest(13)]:
        toolkit = find_toolkit(request)
        if toolkit and lacks_included_parts(toolkit):
            folder = fetch_included_parts(toolkit.release, machine)
            yield f"Headers of cuBLAS, cuSOLVER and cuSPARSE {toolkit.release}: {folder}"


def _parsed(parse: Callable[[object], _T], text: str) -> _T:
    try:
        return parse(text)
    except ValueError as expected:
        raise ToolchainError(f"{text!r} is not valid", f"give {expected}") from None


def _describe(install: Install) -> str:
    parts = f" with {', '.join(install.parts)}" if install.parts else ""
    return f"CUDA {install.version[0]}.{install.version[1]}{parts}: {install.root}"
