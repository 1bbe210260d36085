"""``cuwheel toolkit install`` and ``cuwheel toolkit list``."""

import argparse
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from cuwheel._cli.project_options import (
    add_verbose_argument,
    follow_verbose_argument,
    require_package,
)
from cuwheel._settings import values
from cuwheel._toolchain.discovery import find_toolkit
from cuwheel._toolchain.downloads import kept_downloads
from cuwheel._toolchain.parts import PARTS, static_part_with_library
from cuwheel._toolchain.static_libraries import install_static
from cuwheel._toolchain.toolchain import require_linux
from cuwheel._toolchain.toolkits_folder import Install, installed_toolkits, toolkits_dir
from cuwheel._torch.matching_toolkit import lacks_included_parts
from cuwheel.errors import ToolchainError

_T = TypeVar("_T")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    actions = parser.add_subparsers(dest="action", required=True, help="what to do")
    install = actions.add_parser("install", help="install a toolkit from conda-forge")
    install.add_argument(
        "version", nargs="?", help="the version of CUDA: 12, 13, or a minor such as 12.9"
    )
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
        help=f"more parts, separated by commas: {', '.join(part.name for part in PARTS)}; "
        "and static libraries, such as cufft_static",
    )
    add_verbose_argument(install)
    actions.add_parser("list", help="list the toolkits, and all that releases have installed")


def run(args: argparse.Namespace) -> int:
    """Install or list toolkits."""
    if args.action == "list":
        lines = [_describe(install) for install in installed_toolkits()]
        for description, folder in kept_downloads():
            lines.append(f"{description}: {folder}")
        print("\n".join(lines) or f"No toolkit is installed in {toolkits_dir()}")
        return 0
    require_linux("`cuwheel toolkit install`", "use NVIDIA's installer, or conda-forge's packages")
    follow_verbose_argument(args)
    if args.version is None and (args.parts or args.torch is None):
        raise ToolchainError("no version of CUDA was given", "give 12, 13, or a minor such as 12.9")
    request = None if args.version is None else _parsed(values.cuda_request, args.version)
    releases = () if args.torch is None else _parsed(values.torch_releases, args.torch)
    if request:
        for line in _install(request, args.parts):
            print(line)
    if releases:
        for line in fetch_torch_headers(releases, [request] if request else None):
            print(line)
    return 0


def _install(request: values.CudaRequest, names: Sequence[str]) -> Iterator[str]:
    """Install a toolkit with some parts. For static libraries alone, reuse one that is here."""
    from cuwheel._toolchain.toolkit_download import install_toolkit

    static = {name: static_part_with_library(name) for name in names}
    others = [name for name in names if not static[name]]
    present = find_toolkit(request) if names and not others else None
    if present:
        release = present.release
    else:
        install = install_toolkit(request, others)
        release = _release_of(install)
        yield _describe(install)
    for name, part in static.items():
        if part:
            yield f"{name} of CUDA {release}: {install_static(part, release, os.uname().machine)}"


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
    return f"CUDA {_release_of(install)}{parts}: {install.root}"


def _release_of(install: Install) -> str:
    major, minor = install.version
    return f"{major}.{minor}"
