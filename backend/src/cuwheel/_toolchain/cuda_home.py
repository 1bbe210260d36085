"""Show any toolkit in the layout of ``/usr/local/cuda``, which other build scripts expect."""

import hashlib
import os
import re
import shlex
import shutil
from pathlib import Path

from cuwheel._settings.model import Settings
from cuwheel._settings.user_cache import user_cache_dir
from cuwheel._toolchain.folders import is_temporary_tree, is_writable
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel._toolchain.toolkits_folder import chosen_toolkits_dir
from cuwheel._toolchain.whole_installs import make_once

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
    for name in ("include/cuda_runtime_api.h", "lib64/libcudart.so"):
        if not (toolkit.root / name).exists():
            return False
    return not toolkit.pypi_parts and not any((toolkit.root / "bin").glob("python*"))


def shared_cuda_home(toolkit: Toolkit, settings: Settings, project_root: Path) -> Path:
    """Return a folder of links. It lasts, also with no cache, since run paths may name it."""
    links = _links(toolkit)
    digest = hashlib.sha256(repr((toolkit.nvcc, sorted(links.items()))).encode()).hexdigest()
    homes = _lasting_folder(settings, project_root) / "cuda-homes"
    home = homes / f"{toolkit.release}-{digest[:12]}"
    if not home.is_dir():
        _remove_dangling(homes)
        _make(home, toolkit, links)
    return home


def _lasting_folder(settings: Settings, project_root: Path) -> Path:
    """Return the toolkits folder if the user has chosen one, and else the cache's."""
    toolkits = chosen_toolkits_dir()
    if toolkits and is_writable(toolkits):
        return toolkits
    if is_temporary_tree(project_root) and settings.cache_home.is_relative_to(project_root):
        return user_cache_dir()
    return settings.cache_home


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
    links = {}
    programs = [f"bin/{name}" for name in _PROGRAMS]
    for name in (*programs, "nvvm", "extras", "version.json"):
        if (toolkit.root / name).exists():
            links[name] = toolkit.root / name
    if toolkit.pypi_parts:
        for folder in toolkit.include_dirs:
            for header in sorted(folder.glob("*")):
                links.setdefault(f"include/{header.name}", header)
    else:
        links["include"] = toolkit.include_dir
    for folder in toolkit.library_dirs:
        place = "lib64/stubs" if folder.name == "stubs" else "lib64"
        for library in sorted(folder.glob("lib*")):
            if not library.is_file():
                continue
            links.setdefault(f"{place}/{library.name}", library)
            # PyPI's libraries lack the name that -l looks for.
            versioned = _VERSIONED.fullmatch(library.name)
            if versioned:
                links.setdefault(f"{place}/{versioned[1]}", library)
    return links | {"lib": Path("lib64")}


def _make(home: Path, toolkit: Toolkit, links: Links) -> None:
    def fill(draft: Path) -> None:
        (draft / "bin").mkdir(parents=True)
        for name, target in links.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).symlink_to(target)
        (draft / "bin/nvcc").write_bytes(os.fsencode(_nvcc_script(toolkit, home)))
        (draft / "bin/nvcc").chmod(0o755)

    make_once(home, fill)


def _nvcc_script(toolkit: Toolkit, home: Path) -> str:
    """Return a script that starts nvcc, which through a link would not find its own parts."""
    folders = [f"-L{home}/lib64", f"-L{home}/lib64/stubs"]
    if toolkit.pypi_parts:
        folders.append(f"-I{home}/include")
    return f'#!/bin/sh\nexec {shlex.quote(str(toolkit.nvcc))} "$@" {shlex.join(folders)}\n'


def _remove_dangling(folder: Path) -> None:
    """Delete the folders of toolkits that are gone, such as those of isolated builds."""
    for home in folder.glob("[0-9]*"):
        try:
            (home / "include/cuda_runtime_api.h").stat()
        except PermissionError:
            continue  # It leads to another user's toolkit.
        except OSError:
            shutil.rmtree(home, ignore_errors=True)
