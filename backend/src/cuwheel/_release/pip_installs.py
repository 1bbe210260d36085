"""Packages that pip installs for a release. They are kept, so that the next needs no network."""

import importlib.metadata
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from cuwheel._console.credentials import note_credentials, split_user, without_credentials
from cuwheel._console.messages import say
from cuwheel._release import posing
from cuwheel._release.logs import Log
from cuwheel._release.matrix import is_foreign
from cuwheel._release.package_index import pip_settings, pip_variables, require_answers
from cuwheel._toolchain.downloads import kept_download, short_digest
from cuwheel._toolchain.file_dates import clear_dates
from cuwheel._toolchain.origins import forget_origins
from cuwheel._toolchain.toolchain import MACHINE_VARIABLE
from cuwheel.errors import CuwheelError, ProjectError

_OLDEST_ARM_GLIBC = 17
_NOT_SOURCES = ("__pycache__", "build", "dist")


def build_environment(python: Path, label: str, requirements: Iterable[str], log: Log) -> Path:
    """Return a virtual environment of a Python that holds just these requirements."""
    wanted = _listed(requirements)
    description = f"Build requirements for Python {label} ({', '.join(wanted)})"
    settings = pip_settings()
    # On PYTHONPATH, a package would count as installed.
    variables = pip_variables() | {"PYTHONPATH": ""}
    # As in pip, build constraints replace the ordinary ones. Without any, the ordinary ones hold,
    # as they do for `python -m build`.
    if settings.build_constraints:
        variables["PIP_CONSTRAINT"] = variables["PIP_BUILD_CONSTRAINT"]

    def fill(folder: Path) -> None:
        say(f"cuwheel: installing {', '.join(wanted)} for Python {label}")
        log.run("making an environment", [python, "-I", "-m", "venv", "--without-pip", folder])
        _pip_install(folder / "bin/python", [], wanted, variables, log)
        _check_and_clean(folder)
        clear_dates(folder)

    digest = _digest(str(python), wanted, settings.build_constraints or settings.constraints)
    return kept_download(f"environment-{label}-{digest}", description, fill)


def package_folder(
    python: Path, label: str, machine: str, glibc: str, requirements: Iterable[str], log: Log
) -> Path:
    """Return a folder for the import path with these requirements, for any machine."""
    wanted = _listed(requirements)
    description = f"Packages for Python {label} on {machine} ({', '.join(wanted)})"

    def fill(folder: Path) -> None:
        shown = [each for each in wanted if "placeholder-torch" not in each]  # It is empty.
        say(f"cuwheel: installing {', '.join(shown)} for Python {label} on {machine}")
        install_into(folder, python, machine, glibc, wanted, log)

    digest = _digest(f"{glibc} {machine}", wanted, pip_settings().constraints)
    return kept_download(f"packages-{label}-{machine}-{digest}", description, fill)


def install_into(
    folder: Path, python: Path, machine: str, glibc: str, requirements: Sequence[str], log: Log
) -> None:
    """Install packages into a plain folder. Those for another machine must be wheels."""
    options = [f"--target={folder}"]
    variables = pip_variables() | {"PYTHONPATH": ""}
    if is_foreign(machine):
        # --platform chooses among wheels, but pip would still read markers as this machine.
        variables |= {"PYTHONPATH": posing.PYTHON_PATH, MACHINE_VARIABLE: machine}
        minors = range(int(glibc.partition(".")[2]), _OLDEST_ARM_GLIBC - 1, -1)
        options.append("--only-binary=:all:")
        for minor in minors:
            options.append(f"--platform=manylinux_2_{minor}_{machine}")
        options.append(f"--platform=manylinux2014_{machine}")
    _pip_install(python, options, requirements, variables, log)
    _check_and_clean(folder)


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
    needed = set()
    pending = ["", *extras]
    for extra in pending:  # The list grows where an extra names others.
        for text in declared:
            requirement = parse_requirement(text)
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


def _listed(requirements: Iterable[str]) -> list[str]:
    wanted = sorted(set(requirements))
    for text in wanted:
        note_credentials(parse_requirement(text).url or "")
    return wanted


def _digest(target: str, wanted: Sequence[str], constraints: Sequence[str]) -> str:
    """Digest all that decides what pip installs, except what the indexes hold at the moment."""
    # A short password could be guessed from its digest.
    requirements = [split_user(text)[0] for text in wanted]
    facts = [target, requirements, [_local_state(text) for text in wanted]]
    for line in constraints:
        facts.append(split_user(line)[0])
    # The user's other environments keep theirs in the same folder, and may have other indexes.
    if Path(sys.prefix, "pip.conf").exists():
        for index in pip_settings().indexes:
            facts.append(without_credentials(index))
    return short_digest(*facts)


def _pip_install(
    python: Path,
    options: Sequence[str],
    requirements: Sequence[str],
    variables: dict[str, str],
    log: Log,
) -> None:
    command = [*_pip_for(python), "install", "--no-input", "--no-compile"]
    command += ["--disable-pip-version-check", *options, *requirements]
    names = set()
    for text in requirements:
        requirement = parse_requirement(text)
        if not requirement.url:
            names.add(requirement.name)
    # Where one index fails, pip takes what another has under that name.
    if _count_servers() > 1:
        require_answers(names)
    hint = "check the requirements and the network, then run the command again"
    try:
        log.run("pip", command, variables, hint=hint)
    except CuwheelError:
        if _count_servers() == 1:  # Of an index that fails, pip says only that it found no version.
            require_answers(names)
        raise


def _count_servers() -> int:
    settings = pip_settings()
    places = [*settings.indexes, *settings.find_links]
    return len([place for place in places if place.startswith("http")])


def _check_and_clean(folder: Path) -> None:
    """Raise if an index fails to answer for an installed package; else erase any credentials."""
    if _count_servers() > 1:
        sites = [folder, *folder.glob("lib/python*/site-packages")]
        installed = importlib.metadata.distributions(path=[str(site) for site in sites])
        require_answers(each.name for each in installed if not each.read_text("direct_url.json"))
    forget_origins(folder)


def _pip_for(python: Path) -> list[str | Path]:
    """Return the command that runs pip for a Python.

    If that Python bundles a newer pip than ours, it gets its own, since ours may not run there.
    """
    real = python.resolve()
    ours = Version(importlib.metadata.version("pip"))
    for wheel in real.parents[1].glob("lib/python3*/ensurepip/_bundled/pip-*.whl"):
        if real == Path(sys.executable).resolve():
            break
        _, bundled, _, _ = parse_wheel_filename(wheel.name)
        if bundled > ours:
            return [python, "-P", wheel / "pip"]
    return [sys.executable, "-P", "-m", "pip", "--python", python]


def _local_state(requirement: str) -> list[object]:
    """Return the files' dates behind a ``file:`` URL, so that an edit brings a new install."""
    url = urlparse(parse_requirement(requirement).url or "")
    if not url.scheme.endswith("file"):
        return []
    top = url2pathname(url.path)
    files = [top] if os.path.isfile(top) else []
    for parent, folders, names in os.walk(top):
        for name in list(folders):
            if name in _NOT_SOURCES or name.startswith(".") or name.endswith(".egg-info"):
                folders.remove(name)  # The walk then passes over it.
        for name in names:
            files.append(os.path.join(parent, name))
    return [(file, os.lstat(file).st_mtime_ns) for file in sorted(files)]
