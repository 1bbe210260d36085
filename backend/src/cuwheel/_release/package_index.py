"""The indexes that pip is set to use: its settings, the wheels there, and parts of those wheels."""

import atexit
import functools
import json
import os
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from cuwheel._console.credentials import note_credentials, without_credentials
from cuwheel.errors import ToolchainError

_TRY_AGAIN = "check pip's index settings and the network, then run the command again"
# These say what else to install, where to put it or what to print, which a release decides.
_NOT_PASSED_ON = """
    requirement editable group no-deps no-dependencies dry-run report
    user target prefix root python require-virtualenv require-venv
    platform python-version implementation abi config-file
    quiet verbose log log-file local-log
"""
_one_at_a_time = threading.Lock()


class PipSettings(NamedTuple):
    """What ``pip install`` would go by, in the environment that runs cuwheel."""

    options: dict[str, str]
    indexes: list[str]
    find_links: list[str]
    trusted_hosts: list[str]
    constraints: list[str]
    """The lines of the constraints files."""
    build_constraints: list[str]


class IndexWheel(NamedTuple):
    """One wheel that an index offers."""

    version: Version
    tags: frozenset[Tag]
    name: str
    url: str
    digest: str


@functools.cache
def pip_settings() -> PipSettings:
    """Ask pip for its settings."""
    settings = PipSettings(**_ask_pip("pip cannot read its settings", "settings"))
    words = " ".join([*settings.options.values(), *settings.constraints]).split()
    for address in (*words, *settings.indexes, *settings.find_links):
        note_credentials(address)
    return settings


def pip_variables() -> dict[str, str]:
    """Return the variables with which pip, under any Python, has the settings that it has here.

    pip looks for one ``pip.conf`` in the environment that it installs into.
    """
    settings = pip_settings()
    options = dict(settings.options)
    for key in _NOT_PASSED_ON.split():
        options.pop(key, None)
    # A constraints file may name indexes, and some installs do not get that file.
    if "constraint" in options:
        options |= _index_options(settings)
    variables = {name: text for name, text in os.environ.items() if not name.startswith("PIP_")}
    if options.get("keyring-provider") == "import":  # Another Python cannot import ours.
        options["keyring-provider"] = "subprocess"
        variables["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    for key, text in options.items():
        variables[f"PIP_{key.upper().replace('-', '_')}"] = text
    return variables | {"PIP_CONFIG_FILE": os.devnull}


def constraint_on(name: str) -> SpecifierSet:
    """Return the versions of a project that pip's constraints allow."""
    allowed = SpecifierSet()
    settings = pip_settings()
    for line in settings.build_constraints or settings.constraints:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue  # A path or a URL, which names no version.
        applies = requirement.marker is None or requirement.marker.evaluate()
        if applies and canonicalize_name(requirement.name) == canonicalize_name(name):
            allowed &= requirement.specifier
    return allowed


def require_answers(names: Iterable[str]) -> None:
    """Ask every index about these projects, and raise an error if one fails to answer."""
    _files_of(sorted(names))


@functools.cache
def wheels_of(name: str, machine: str) -> list[IndexWheel]:
    """List a project's Linux wheels for a machine, without the yanked ones and pre-releases."""
    wheels = []
    for file in _files_of([name]):
        try:
            project, version, _, tags = parse_wheel_filename(file["name"])
        except InvalidWheelFilename:
            continue
        fits = any(_is_for(tag, machine) for tag in tags)
        if fits and project == canonicalize_name(name) and not version.is_prerelease:
            wheels.append(IndexWheel(version, tags, **file))
    return wheels


def extract(wheel: IndexWheel, pattern: str, folder: Path) -> None:
    """Write the files whose names hold a pattern, each checked against the wheel's RECORD."""
    arguments = {"url": wheel.url, "digest": wheel.digest, "pattern": pattern}
    _ask_pip(f"cannot read {wheel.url}", "extract", folder=str(folder), **arguments)


def _files_of(names: list[str]) -> Any:
    return _ask_pip(f"cannot ask the index for {', '.join(names)}", "files", names=names)


def _is_for(tag: Tag, machine: str) -> bool:
    return tag.platform == "any" or ("linux" in tag.platform and tag.platform.endswith(machine))


def _index_options(settings: PipSettings) -> dict[str, str]:
    options = {
        "find-links": " ".join(settings.find_links),
        "trusted-host": " ".join(settings.trusted_hosts),
    }
    if not settings.indexes:
        return options | {"no-index": "1"}
    first, *others = settings.indexes
    return options | {"index-url": first, "extra-index-url": " ".join(others)}


def _ask_pip(failure: str, method: str, **arguments: object) -> Any:
    """Call a method of ``inside_pip.Pip``, and return its result."""
    if method != "settings":
        pip_settings()  # This learns the secrets to hide.
    with _one_at_a_time:
        if _pip_process().poll() is not None:
            _pip_process.cache_clear()
        process = _pip_process()
        assert process.stdin and process.stdout
        try:
            print(json.dumps([method, arguments]), file=process.stdin, flush=True)
            line = process.stdout.readline()
        except BaseException:
            _end(process)  # It must not go on writing into a folder that is being removed.
            raise
    if not line:
        hint = "if the cause is in pip's own code, upgrade cuwheel or install an earlier pip"
        raise ToolchainError(without_credentials(f"{failure}: pip has ended"), hint)
    answer = json.loads(line)
    if "error" in answer:
        raise ToolchainError(without_credentials(f"{failure}: {answer['error']}"), _TRY_AGAIN)
    return answer["result"]


@functools.cache
def _pip_process() -> "subprocess.Popen[str]":
    command = [sys.executable, "-P", "-m", "cuwheel._release.inside_pip"]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(_end, process)
    return process


def _end(process: "subprocess.Popen[str]") -> None:
    process.kill()
    process.wait()
