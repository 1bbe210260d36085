"""Import the compiled modules of a merged wheel, with the Python that is running."""

import os
import posixpath
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from cuwheel._merge.input_majors import major_variable
from cuwheel._merge.package_paths import module_name, module_selectors, selectors
from cuwheel._wheelfile.merged_package import major_name
from cuwheel._wheelfile.wheel import Wheel, open_wheel
from cuwheel.errors import WheelError

_IMPORT = """\
import importlib, sys
sys.path.insert(0, sys.argv[1])
for name in sys.argv[2:]:
    importlib.import_module(name)
"""


def import_modules(path: Path, major: int) -> list[str]:
    """Import one major's packages and compiled modules in a new process, and return their names.

    What they require must be installed already.
    """
    with open_wheel(path) as wheel:
        variable = major_variable(wheel.name)
        names = _importable(wheel, major)
    with tempfile.TemporaryDirectory(prefix="cuwheel-") as folder:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder)
        done = subprocess.run(
            [sys.executable, "-P", "-c", _IMPORT, folder, *names],
            env={**os.environ, variable: str(major)},
            stdout=sys.stderr,
            check=False,
        )
    if done.returncode:
        raise WheelError(
            f"{path.name} does not import with CUDA {major}; the cause is above",
            f"this Python must fit the wheel, and have what its extra {major_name(major)} requires",
        )
    return names


def _importable(wheel: Wheel, major: int) -> list[str]:
    """List all that has a selector, and the compiled modules in one major's packages."""
    paths = []
    for package, folders in selectors(wheel).items():
        paths.append(package)
        if major not in folders:
            continue
        build = posixpath.normpath(f"{package}/{folders[major]}")
        for path, member in wheel.archive.members.items():
            if path.startswith(f"{build}/") and path.endswith((".so", ".pyd")):
                code = b"".join(wheel.archive.chunks(member))
                paths += _module_of(package + path.removeprefix(build), code)
    for module, folders in module_selectors(wheel).items():
        if major in folders:
            paths.append(module)
    return [path.replace("/", ".") for path in dict.fromkeys(paths)]


def _module_of(path: str, code: bytes) -> list[str]:
    """Return the path by which a binary is imported; none for a library."""
    # A PyTorch module and a kernel module are packages, which load the binaries in them.
    for module in (module_name(path), posixpath.dirname(path)):
        if module and f"PyInit_{posixpath.basename(module)}\0".encode() in code:
            return [module]
    return []
