"""Install packages from conda-forge, through the mirror that the user has configured."""

import asyncio
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cuwheel._console.credentials import without_credentials
from cuwheel._console.messages import chatter, say
from cuwheel._console.progress import Progress, transferring, working
from cuwheel._toolchain.conda.condarc import Channel, configured_channel
from cuwheel._toolchain.downloads import CONDA_LICENCES
from cuwheel._toolchain.origins import forget_origins
from cuwheel.errors import ToolchainError

SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
"""conda's name for each machine."""

_OLDEST_GLIBC = "2.28"


class NotOnCondaForge(ToolchainError):
    """The channel answered, and has no packages that fit."""


class _Destination(NamedTuple):
    """Where packages go, and what they are for. ``install_packages`` explains each."""

    prefix: Path
    machine: str | None
    glibc: str
    final_folder: Path | None
    seen_as: Path | None


def install_packages(
    what: str,
    specs: Sequence[str],
    prefix: Path,
    *,
    machine: str | None = None,
    glibc: str = _OLDEST_GLIBC,
    final_folder: Path | None = None,
    seen_as: Path | None = None,
) -> dict[str, str]:
    """Install packages into a new prefix, and return each one's version.

    They are for this very system, or else for any ``machine`` with that ``glibc``. A toolkit's
    prefix will be moved into ``final_folder``, under the name of its CUDA release. Packages that
    note their prefix in their files are given ``seen_as``.
    """
    try:
        from rattler.exceptions import SolverError
    except ImportError:
        raise ToolchainError(
            f"installing {what} needs py-rattler", "install cuwheel with its `toolkits` extra"
        ) from None
    channel = configured_channel()
    try:
        prefix.mkdir(parents=True, exist_ok=True)
        # Inside the prefix, so that what a killed run leaves is removed with the prefix. Cleaning
        # up may fail, since a download that was given up may still be writing there.
        with tempfile.TemporaryDirectory(
            prefix=".packages-", dir=prefix, ignore_cleanup_errors=True
        ) as packages:
            destination = _Destination(prefix, machine, glibc, final_folder, seen_as)
            return asyncio.run(_install(what, channel, specs, destination, Path(packages)))
    except Exception as error:  # py-rattler's errors have no common base.
        cause = str(error).strip().replace(channel.made_up_address, channel.address)
        message = f"{what} could not be installed from {channel.address}: {cause}"
        if isinstance(error, SolverError):
            hint = "check the version, and that conda's settings lead to a mirror of conda-forge"
            raise NotOnCondaForge(without_credentials(message), hint) from None
        hint = "check conda's settings and the network, then run the command again"
        raise ToolchainError(without_credentials(message), hint) from None


async def _install(
    what: str,
    channel: Channel,
    specs: Sequence[str],
    destination: _Destination,
    packages: Path,
) -> dict[str, str]:
    import rattler

    from cuwheel._toolchain.conda.rattler_transfers import size_of

    prefix, machine, glibc, final_folder, seen_as = destination
    subdir = rattler.Subdir(SUBDIRS[machine]) if machine else rattler.Subdir.current()
    with working(f"looking up {what} on conda-forge"):
        transfers = await _connect(channel, specs, [str(subdir), "noarch"])
        records = await rattler.solve(
            [transfers.url],
            specs,
            gateway=transfers.gateway,
            platforms=[subdir, "noarch"],
            virtual_packages=_virtual_packages(glibc if machine else None),
            channel_relations="disabled",  # A channel must not lead to another.
        )
    versions = {record.name.normalized: str(record.version) for record in records}
    size = sum(record.size or 0 for record in records)
    megabytes = f"{size / 1e6:.0f} MB"
    say(f"cuwheel: installing {what} from conda-forge: {len(records)} packages, {megabytes}")
    with transferring("downloading", size, megabytes, lambda: size_of(packages)):
        await transfers.fetch_packages(records, packages)
    if final_folder:
        seen_as = final_folder / versions["cuda-version"]
    with working("unpacking", len(records), "packages") as progress:
        await rattler.install(
            records,
            prefix,
            cache_dir=packages / "unpacked",
            platform=subdir,
            alternative_target_prefix=seen_as,
            execute_link_scripts=False,
            reporter=_Reporter(progress),  # type: ignore[arg-type]
        )
    forget_origins(prefix)
    # Keep the licences, since a library that is copied into a wheel ships with its own.
    for record in records:
        name = record.name.normalized
        for licences in packages.glob(f"unpacked/{name}-{record.version}-*/info/licenses"):
            shutil.copytree(licences, prefix / CONDA_LICENCES / name)
    return versions


async def _connect(channel: Channel, specs: Sequence[str], subdirs: Sequence[str]) -> Any:
    """Fetch the index with rattler or else with OpenSSL, and return the transfers that worked."""
    from cuwheel._toolchain.conda.rattler_transfers import Transfers

    transfers = Transfers(channel)
    try:
        await transfers.fetch_index(specs, subdirs)
        return transfers
    except TimeoutError:
        raise
    except Exception:  # Its errors do not tell a failed handshake from other causes.
        if not channel.has_own_certificates:
            raise
    from cuwheel._toolchain.conda.openssl_transfers import OpenSslTransfers

    through_openssl = OpenSslTransfers(channel)
    await through_openssl.fetch_index(subdirs)
    return through_openssl


def _virtual_packages(glibc: str | None) -> list[Any]:
    """Describe the system that the packages are for: an old one with that glibc, or this one."""
    import rattler

    packages: list[Any] = []
    if glibc:
        for name, version in {"__glibc": glibc, "__linux": "4.18", "__unix": "0"}.items():
            facts = rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            packages.append(rattler.GenericVirtualPackage(*facts))
        return packages
    for package in rattler.VirtualPackage.detect():
        # Leave out the driver's version: a toolkit may be newer than this machine's driver.
        if package.into_generic().name.normalized != "__cuda":
            packages.append(package)
    return packages


class _Reporter:
    """Counts the packages. py-rattler calls the methods that it finds."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def on_link_start(self, operation: int, package_name: str) -> int:
        """Count a package as it is unpacked."""
        self._progress.advance()
        chatter(f"[{self._progress.done}/{self._progress.total}] {package_name}")
        return operation
