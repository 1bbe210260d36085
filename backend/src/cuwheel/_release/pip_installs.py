"""Packages that pip installs for a release. They are kept, so that the next needs no network."""

import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cuwheel._core.console import say
from cuwheel._core.toolchain.downloads import kept_download, short_digest
from cuwheel._core.toolchain.installs import toolkits_dir
from cuwheel._release.logs import Log
from cuwheel._release.matrix import is_foreign
from cuwheel.errors import ProjectError

_OLDEST_ARM_GLIBC = 17
_NOT_SOURCES = ("__pycache__", "build", "dist")


def build_environment(python: Path, label: str, requirements: Iterable[str], log: Log) -> Path:
    """Return a virtual environment of a Python that holds just these requirements."""
    wanted = sorted(set(requirements))
    description = f"Build requirements for Python {label} ({', '.join(wanted)})"

    def fill(folder: Path) -> None:
        say(f"cuwheel: installing {', '.join(wanted)} for Python {label}")
        log.run("making an environment", [python, "-I", "-m", "venv", "--without-pip", folder])
        _pip_install(folder / "bin/python", wanted, log)

    digest = short_digest(str(python), wanted, list(map(_local_state, wanted)))
    return kept_download(f"environment-{label}-{digest}", description, fill)


def package_folder(
    python: Path, label: str, machine: str, glibc: str, requirements: Iterable[str], log: Log
) -> Path:
    """Return a folder for the import path with these requirements, for any machine."""
    wanted = sorted(set(requirements))
    description = f"Packages for Python {label} on {machine} ({', '.join(wanted)})"

    def fill(folder: Path) -> None:
        say(f"cuwheel: installing {', '.join(wanted)} for Python {label} on {machine}")
        install_into(folder, python, machine, glibc, wanted, log)

    digest = short_digest(glibc, wanted, list(map(_local_state, wanted)))
    return kept_download(f"packages-{label}-{machine}-{digest}", description, fill)


def install_into(
    folder: Path, python: Path, machine: str, glibc: str, requirements: Sequence[str], log: Log
) -> None:
    """Install packages into a plain folder. Those for another machine must be wheels."""
    options = [f"--target={folder}"]
    if is_foreign(machine):
        minors = range(int(glibc.partition(".")[2]), _OLDEST_ARM_GLIBC - 1, -1)
        platforms = [*(f"manylinux_2_{minor}" for minor in minors), "manylinux2014"]
        options += ["--only-binary=:all:", *(f"--platform={each}_{machine}" for each in platforms)]
    _pip_install(python, [*options, *requirements], log)


def parse_requirement(text: str) -> Requirement:
    """Read one requirement."""
    try:
        return Requirement(text)
    except InvalidRequirement as error:
        raise ProjectError(f"{text!r} is not a requirement: {error}") from None


def requirements_for(
    name: str, declared: Sequence[str], extras: Iterable[str], markers: dict[str, str]
) -> set[str]:
    """List what the distribution ``name`` needs with some extras, where these markers hold."""
    needed, pending = set(), ["", *extras]
    for extra in pending:  # The list grows where an extra names others.
        for requirement in map(parse_requirement, declared):
            if requirement.marker and not requirement.marker.evaluate(markers | {"extra": extra}):
                continue
            requirement.marker = None
            if canonicalize_name(requirement.name) == canonicalize_name(name):
                pending += sorted(requirement.extras - set(pending))
            else:
                needed.add(str(requirement))
    return needed


def link_or_copy(source: str, destination: str) -> None:
    """Give a file that nobody will change a second name."""
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


def _pip_install(python: Path, arguments: Sequence[str], log: Log) -> None:
    command: list[str | Path] = [sys.executable, "-P", "-m", "pip", "--python", python]
    # pip runs under the Python that it installs for, and ours may be too old for a new one.
    real = python.resolve()
    own = sorted(real.parents[1].glob("lib/python3*/ensurepip/_bundled/pip-*.whl"))
    if own and real.is_relative_to(toolkits_dir().resolve()):
        command = [python, "-P", own[0] / "pip"]
    command += ["install", "--no-input", "--no-user", "--no-compile", "--disable-pip-version-check"]
    # On PYTHONPATH, a package would count as installed.
    variables = os.environ | {"PYTHONPATH": "", "PIP_REQUIRE_VIRTUALENV": "0"}
    hint = "check the requirements and the network, then run the command again"
    log.run("pip", [*command, *arguments], variables, hint=hint)


def _local_state(requirement: str) -> list[object]:
    """Return the files' dates behind a ``file:`` URL, so that an edit brings a new install."""
    url = urlparse(parse_requirement(requirement).url or "")
    if not url.scheme.endswith("file"):
        return []
    top = url2pathname(url.path)
    files = [top] if os.path.isfile(top) else []
    for parent, folders, names in os.walk(top):
        folders[:] = [
            name
            for name in folders
            if not (name in _NOT_SOURCES or name.startswith(".") or name.endswith(".egg-info"))
        ]
        files += (os.path.join(parent, name) for name in names)
    return [(file, os.lstat(file).st_mtime_ns) for file in sorted(files)]
