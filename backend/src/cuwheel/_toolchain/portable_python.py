"""The Pythons from conda-forge that a release builds and tests with."""

import os
from pathlib import Path

from cuwheel._settings.release_table import PythonVersion
from cuwheel._toolchain.conda.prefixes import install_packages
from cuwheel._toolchain.downloads import kept_download
from cuwheel._toolchain.python import Python


def conda_python(version: PythonVersion, machine: str | None = None) -> Path:
    """Return the interpreter, for another machine if one is named. Install it if need be."""
    here = os.uname().machine
    machine = machine or here
    description = f"Python {version} for {machine}"
    specs = [f"python=3.{version.minor}", f"python_abi 3.{version.minor}.* *_{version.abi}"]

    def fill(prefix: Path) -> None:
        install_packages(description, specs, prefix, machine=None if machine == here else machine)

    return kept_download(f"python-{version}-{machine}", description, fill) / "bin/python"


def site_packages(prefix: Path, version: PythonVersion) -> Path:
    """Return where the packages of a virtual environment lie."""
    return prefix / f"lib/python{version}/site-packages"


def python_for(version: PythonVersion, machine: str, environment: Path) -> Python:
    """Describe a Python as the target of a build, with the packages of a virtual environment.

    This machine's interpreter and headers serve for Arm too. Of the headers only ``pyconfig.h``
    differs, and only in macros that no public header reads.
    """
    executable = conda_python(version)
    return Python(
        executable=os.path.realpath(executable),
        cache_tag=f"cpython-3{version.minor}",
        include_dirs=(str(executable.parents[1] / f"include/python{version}"),),
        extension_suffix=f".cpython-{version.abi.removeprefix('cp')}-{machine}-linux-gnu.so",
        import_path=(str(site_packages(environment, version)),),
        with_packages=str(environment / "bin/python"),
    )
