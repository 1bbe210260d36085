"""Show any toolkit in the layout of ``/usr/local/cuda``, which other build scripts expect."""

import hashlib
import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from cuwheel._settings.user_cache import user_cache_dir
from cuwheel._toolchain.toolkit import Toolkit

# A conda environment's bin/ also holds its Python and its compilers, which must not go on PATH.
_PROGRAMS = (
    "__nvcc_device_query",
    "bin2c",
    "crt",
    "cu++filt",
    "cudafe++",
    "cuobjdump",
    "fatbinary",
    "nvdisasm",
    "nvlink",
    "nvprune",
    "ptxas",
)
_VERSIONED = re.compile(r"(lib.+\.so)\.[\d.]+")

Links = dict[str, Path]


def is_cuda_home(toolkit: Toolkit) -> bool:
    """Whether the toolkit's own folder has that layout, and all of its parts."""
    expected = ("include/cuda_runtime_api.h", "lib64/libcudart.so")
    return (
        all((toolkit.root / name).exists() for name in expected)
        and not toolkit.pypi_parts
        and not any((toolkit.root / "bin").glob("python*"))
    )


def shared_cuda_home(toolkit: Toolkit) -> Path:
    """Return a folder of links in the user's cache. It lasts, since run paths may name it."""
    links = _links(toolkit)
    digest = hashlib.sha256(repr((toolkit.nvcc, sorted(links.items()))).encode()).hexdigest()
    home = user_cache_dir() / "cuda-homes" / f"{toolkit.release}-{digest[:12]}"
    if not home.is_dir():
        _remove_dangling(home.parent)
        _make(home, toolkit, links)
    return home


def make_cuda_home(toolkit: Toolkit, home: Path) -> Path:
    """Make the folder anew, with shared libraries that outlive the toolkit, and return it."""
    shutil.rmtree(home, ignore_errors=True)
    _make(home, toolkit, _links(toolkit))
    kept: dict[Path, str] = {}
    for link in sorted(home.glob("lib64/*.so*")):
        library = link.resolve()
        link.unlink()
        if library in kept:
            link.symlink_to(kept[library])
            continue
        kept[library] = link.name
        try:
            os.link(library, link)
        except OSError:
            shutil.copy(library, link)
    return home


def _links(toolkit: Toolkit) -> Links:
    """List what the folder holds, by the path in it."""
    names = [*(f"bin/{name}" for name in _PROGRAMS), "nvvm", "extras", "version.json"]
    links = {name: toolkit.root / name for name in names if (toolkit.root / name).exists()}
    if toolkit.pypi_parts:
        for folder in (toolkit.include_dir, *(part / "include" for part in toolkit.pypi_parts)):
            for header in sorted(folder.glob("*")):
                links.setdefault(f"include/{header.name}", header)
    else:
        links["include"] = toolkit.include_dir
    for folder in toolkit.library_dirs:
        place = "lib64/stubs" if folder.name == "stubs" else "lib64"
        for library in sorted(filter(Path.is_file, folder.glob("lib*"))):
            links.setdefault(f"{place}/{library.name}", library)
            # PyPI's libraries lack the name that -l looks for.
            if versioned := _VERSIONED.fullmatch(library.name):
                links.setdefault(f"{place}/{versioned[1]}", library)
    return links | {"lib": Path("lib64")}


def _make(home: Path, toolkit: Toolkit, links: Links) -> None:
    home.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".tmp-", dir=home.parent) as temporary:
        draft = Path(temporary, "home")
        (draft / "bin").mkdir(parents=True)
        for name, target in links.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).symlink_to(target)
        (draft / "bin/nvcc").write_bytes(os.fsencode(_nvcc_script(toolkit, home)))
        (draft / "bin/nvcc").chmod(0o755)
        try:
            draft.rename(home)
        except OSError:
            if not home.is_dir():  # Otherwise another build has just made the same.
                raise


def _nvcc_script(toolkit: Toolkit, home: Path) -> str:
    """Return a script that starts nvcc, which through a link would not find its own parts."""
    folders = [f"-L{home}/lib64", f"-L{home}/lib64/stubs"]
    folders += [f"-I{home}/include"] if toolkit.pypi_parts else []
    return f'#!/bin/sh\nexec {shlex.quote(str(toolkit.nvcc))} "$@" {shlex.join(folders)}\n'


def _remove_dangling(folder: Path) -> None:
    """Delete the folders of toolkits that are gone, such as those of isolated builds."""
    for home in folder.glob("[0-9]*"):
        if not (home / "include/cuda_runtime_api.h").exists():
            shutil.rmtree(home, ignore_errors=True)
