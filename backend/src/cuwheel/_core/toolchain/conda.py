"""Install packages from conda-forge, through the mirror that the user has configured."""

import asyncio
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cuwheel._core.console import say
from cuwheel._core.toolchain.installs import toolkits_dir
from cuwheel.errors import ToolchainError

SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
"""conda's name for each machine."""

_CHANNEL = "conda-forge"
# The later ones win.
_CONDARC_FILES = (
    *("/etc/conda/.condarc", "/etc/conda/condarc"),
    *("~/.config/conda/.condarc", "~/.config/conda/condarc"),
    *("~/.conda/.condarc", "~/.conda/condarc", "~/.condarc", "~/.mambarc"),
)
_SHAPES = {
    "channel_alias": str,
    "channels": list,
    "custom_channels": dict,
    "mirrored_channels": dict,
}
_OLDEST_SYSTEM = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}


class NotOnCondaForge(ToolchainError):
    """The channel answered, and has no packages that fit."""


def install_packages(
    what: str,
    specs: Sequence[str],
    prefix: Path,
    *,
    machine: str | None = None,
    final_folder: Path | None = None,
) -> dict[str, str]:
    """Install packages into a new prefix, and return each one's version.

    ``machine`` is the one that they are for, if not this one. A toolkit's prefix will be moved
    into ``final_folder``, under the name of its CUDA release.
    """
    try:
        from rattler.exceptions import SolverError
    except ImportError:
        raise ToolchainError(
            f"installing {what} needs py-rattler", "install cuwheel with its `toolkits` extra"
        ) from None
    channel = configured_channel()
    say(f"cuwheel: looking up {what} on conda-forge")
    try:
        with tempfile.TemporaryDirectory(prefix=".packages-", dir=prefix.parent) as packages:
            work = _install(what, channel, specs, prefix, machine, final_folder, Path(packages))
            return asyncio.run(work)
    except Exception as error:  # py-rattler's errors have no common base.
        is_absent = isinstance(error, SolverError)
        raise (NotOnCondaForge if is_absent else ToolchainError)(
            f"{what} could not be installed from conda-forge: {str(error).strip()}",
            "check the version and the network, then run the command again",
        ) from None


def configured_channel() -> str:
    """Return conda-forge's name, or the address that conda's or mamba's settings give it."""
    settings: dict[str, Any] = {}
    for name in (*_CONDARC_FILES, os.environ.get("CONDARC", "")):
        if os.path.isfile(path := os.path.expanduser(name)):
            settings |= _read_condarc(Path(path))
    if mirrors := (settings.get("mirrored_channels") or {}).get(_CHANNEL):
        return os.path.expandvars(str(mirrors[0]))
    listed = (os.path.expandvars(str(each)).rstrip("/") for each in settings.get("channels") or ())
    if address := next((each for each in listed if each.endswith(f"/{_CHANNEL}")), None):
        return address
    server = (
        (settings.get("custom_channels") or {}).get(_CHANNEL)
        or os.environ.get("CONDA_CHANNEL_ALIAS", "").strip()
        or settings.get("channel_alias")
    )
    return f"{os.path.expandvars(server).rstrip('/')}/{_CHANNEL}" if server else _CHANNEL


def _read_condarc(path: Path) -> dict[str, Any]:
    import yaml  # type: ignore[import-untyped, unused-ignore]

    try:
        settings = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise ToolchainError(f"{path} is not valid YAML: {error}", "correct it") from None
    if not isinstance(settings, dict):
        raise ToolchainError(f"{path} holds no `key: value` lines", "correct it")
    for key, kind in _SHAPES.items():
        if not isinstance(settings.get(key) or kind(), kind):
            raise ToolchainError(f"{path}: {key} must be a {kind.__name__}", "correct it")
    return settings


async def _install(
    what: str,
    channel: str,
    specs: Sequence[str],
    prefix: Path,
    machine: str | None,
    final_folder: Path | None,
    packages: Path,
) -> dict[str, str]:
    import rattler

    # The mirrors, proxies and certificates of pixi and of every other tool that uses rattler.
    config = rattler.Config.load_from_default_locations("pixi")
    client = rattler.Client.from_config(config)
    subdir = rattler.Subdir(SUBDIRS[machine]) if machine else rattler.Subdir.current()
    records = await rattler.solve(
        [channel],
        specs,
        gateway=rattler.Gateway.from_config(config, toolkits_dir() / ".index", client),
        platforms=[subdir, "noarch"],
        virtual_packages=_virtual_packages(is_foreign=machine is not None),
    )
    versions = {record.name.normalized: str(record.version) for record in records}
    size = sum(record.size or 0 for record in records)
    say(f"cuwheel: installing {what}: {len(records)} packages, {size / 1e6:.0f} MB")
    await rattler.install(
        records,
        prefix,
        cache_dir=packages,
        platform=subdir,
        client=client,
        alternative_target_prefix=final_folder and final_folder / versions["cuda-version"],
        execute_link_scripts=False,
        reporter=_Progress(len(records)),  # type: ignore[arg-type]
    )
    return versions


def _virtual_packages(is_foreign: bool) -> list[Any]:
    """Describe the system that the packages will run on."""
    import rattler

    if is_foreign:
        return [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in _OLDEST_SYSTEM.items()
        ]
    # Leave out the driver's version: a toolkit may be newer than this machine's driver.
    found = rattler.VirtualPackage.detect()
    return [each for each in found if each.into_generic().name.normalized != "__cuda"]


class _Progress:
    """Prints a line for each package. py-rattler calls the methods that it finds."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._done = 0

    def on_link_start(self, operation: int, package_name: str) -> int:
        """Count a package as it is unpacked."""
        self._done += 1
        say(f"[{self._done}/{self._total}] {package_name}")
        return operation
