"""Keep lists of what a PyTorch release defines, so that a link against its headers is checked."""

import re
import shutil
from pathlib import Path

from cuwheel._console.messages import say, warn
from cuwheel._release.package_index import extract
from cuwheel._toolchain.downloads import kept_download, kept_downloads
from cuwheel._torch.exports import (
    COMMON_LIBRARIES,
    CUDA_LIBRARIES,
    LIST_ENDING,
    OTHER_LIBRARIES,
    UnreadableLibrary,
    defined_in,
    exports_name,
)
from cuwheel._torch.installation import PyTorch
from cuwheel._torch.release.headers import torch_wheel
from cuwheel.errors import ToolchainError


def fetch_symbols(torch: PyTorch, machine: str, with_cuda: bool) -> None:
    """Keep the lists for fetched headers. The CUDA libraries are most of the download.

    A wheel has the names at the end of each compressed library, so all of it must be read.
    """
    with_cuda = with_cuda and torch.cuda is not None
    name = exports_name(torch, machine, with_cuda)
    kept = {folder.name for _, folder in kept_downloads()}
    if name in kept or exports_name(torch, machine, with_cuda=True) in kept:
        return
    try:
        wheel = torch_wheel(torch, machine)
    except ToolchainError as error:  # The kept headers are enough to build with no index.
        warn(f"calls of {torch} cannot be checked against its libraries: {error.message}")
        return
    libraries = [*COMMON_LIBRARIES, *OTHER_LIBRARIES]
    if with_cuda:
        libraries += CUDA_LIBRARIES

    def fill(folder: Path) -> None:
        say(f"cuwheel: reading the libraries of {torch} for {machine}, to list their symbols")
        unpacked = folder / "unpacked"
        unpacked.mkdir(parents=True)
        choice = "|".join(re.escape(library) for library in libraries)
        extract(wheel, rf"^torch/lib/({choice})$", unpacked)
        for library in unpacked.glob("torch/lib/*"):
            lines = "".join(f"{symbol}\n" for symbol in defined_in(library))
            (folder / f"{library.name}{LIST_ENDING}").write_text(lines, "utf-8")
        shutil.rmtree(unpacked)

    which = " with its CUDA libraries" if with_cuda else ""
    try:
        kept_download(name, f"Symbols of {torch}{which} for {machine}", fill)
    except UnreadableLibrary as error:
        warn(f"calls of {torch} cannot be checked against its libraries: {error.message}")
