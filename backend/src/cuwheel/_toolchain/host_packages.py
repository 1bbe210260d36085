"""``host-requires``: the libraries from conda-forge that a release builds against."""

import os
from collections.abc import Sequence
from pathlib import Path

from packaging.markers import Marker

from cuwheel._settings.tables import TOP
from cuwheel._toolchain.conda.prefixes import NotOnCondaForge, install_packages
from cuwheel._toolchain.downloads import kept_download, short_digest
from cuwheel._toolchain.file_dates import clear_dates
from cuwheel.errors import ProjectError

# conda writes its prefix into some libraries. This one tells nothing of the building machine.
_NEUTRAL_PREFIX = "/opt/cuwheel-host"
# The release's compiler has its own of these.
_RUNTIMES = ("libstdc++.*", "libgcc_s.*", "libgomp.*", "libatomic.*")
_WITH_PATHS = ("lib/pkgconfig/*.pc", "share/pkgconfig/*.pc", "**/*.cmake", "bin/*-config")
_SETUP = 1
"""Part of the folder's name. Raise it with any change to what is done to the packages."""


def host_packages(requirements: Sequence[str], machine: str, glibc: str) -> Path | None:
    """Return the prefix with those packages that are for this machine, if any are."""
    specs = []
    for requirement in requirements:
        spec, _, marker = requirement.partition(";")
        if not marker or Marker(marker).evaluate({"platform_machine": machine}):
            specs.append(spec.strip().lower())
    if not specs:
        return None
    description = f"{', '.join(specs)} for {machine} and glibc {glibc}"

    def fill(prefix: Path) -> None:
        neutral = Path(_NEUTRAL_PREFIX)
        install_packages(description, specs, prefix, machine=machine, glibc=glibc, seen_as=neutral)
        for name in ("include", "lib"):
            (prefix / name).mkdir(exist_ok=True)
        for pattern in _RUNTIMES:
            for file in prefix.glob(f"lib/{pattern}"):
                file.unlink()
        _point_at_itself(prefix)
        clear_dates(prefix / "include")

    name = f"host-{machine}-{short_digest(_SETUP, glibc, sorted(specs))}"
    try:
        return kept_download(name, description, fill)
    except NotOnCondaForge as error:
        raise ProjectError(
            f"{TOP}.release.host-requires: {error.message}",
            f"check the names and versions; if {machine} does without one, give it a marker, as in "
            f"\"{specs[0]}; platform_machine != '{machine}'\"; or leave {machine} out",
        ) from None


def pkg_config_programs() -> Path:
    """Return a folder for ``PATH`` with pkg-config, which a releasing machine need not have."""

    def fill(prefix: Path) -> None:
        install_packages("pkg-config", ["pkgconf"], prefix)
        (prefix / "programs").mkdir()
        (prefix / "programs/pkg-config").symlink_to("../bin/pkgconf")

    return kept_download(f"pkg-config-{os.uname().machine}", "pkg-config", fill) / "programs"


def pkg_config_variables(prefix: Path | None) -> dict[str, str]:
    """Return the variables under which pkg-config sees a prefix's libraries and no others."""
    folders = [prefix / "lib/pkgconfig", prefix / "share/pkgconfig"] if prefix else [os.devnull]
    return {"PKG_CONFIG_LIBDIR": os.pathsep.join(map(str, folders)), "PKG_CONFIG_PATH": ""}


def _point_at_itself(prefix: Path) -> None:
    """Put the real prefix into the files that tell a build where the libraries are."""
    for pattern in _WITH_PATHS:
        for file in prefix.glob(pattern):
            if file.is_symlink() or not file.is_file():
                continue
            text = file.read_bytes()
            real = os.fsencode(prefix)
            if file.suffix == ".pc":
                real = real.replace(b" ", b"\\ ")
            if _NEUTRAL_PREFIX.encode() in text and b"\0" not in text:
                file.write_bytes(text.replace(_NEUTRAL_PREFIX.encode(), real))
