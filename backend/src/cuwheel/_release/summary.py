"""The table that ends a release."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cuwheel._wheelfile.build_record import CudaBuild
from cuwheel._wheelfile.sizes import format_size
from cuwheel._wheelfile.wheel import open_wheel

_OLDEST_DRIVERS = {12: 525, 13: 580}
_HEADINGS = ("file", "size", "archs", "glibc", "driver", "torch", "tested")


class ReleasedWheel(NamedTuple):
    """A finished wheel, with what its file does not say."""

    path: Path
    tested: str
    raised_drivers: dict[int, int]
    """By major, where a build's flags ask for a newer driver than its toolkit does."""
    torch: str = ""


def format_table(sdist: Path, wheels: Sequence[ReleasedWheel], glibc: str) -> str:
    """Return a row for each file."""
    rows = [list(_HEADINGS), [str(sdist), format_size(sdist.stat().st_size), "", "", "", "", ""]]
    for wheel in wheels:
        with open_wheel(wheel.path) as opened:
            builds = opened.recorded_builds()
        size = format_size(wheel.path.stat().st_size)
        driver = _driver(builds, wheel.raised_drivers)
        needed = glibc if "manylinux" in wheel.path.name else "any"
        archs = _archs(builds)
        rows.append([str(wheel.path), size, archs, needed, driver, wheel.torch, wheel.tested])
    if not any(wheel.torch for wheel in wheels):
        for row in rows:
            del row[_HEADINGS.index("torch")]
    widths = [len(max(column, key=len)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [text.ljust(width) for text, width in zip(row, widths, strict=True)]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def _archs(builds: Sequence[CudaBuild]) -> str:
    """List the archs that any major's build has."""
    names: set[str] = set()
    for build in builds:
        names.update(build.archs)
    codes = {name.partition("_")[2] for name in names}
    words = []
    for code in sorted(codes, key=lambda code: (int(code.rstrip("af")), code)):
        if f"sm_{code}" not in names:
            words.append(f"compute_{code}")
        elif f"compute_{code}" in names:
            words.append(f"{code}+PTX")
        else:
            words.append(code)
    return ",".join(words) or "none"


def _driver(builds: Sequence[CudaBuild], raised: dict[int, int]) -> str:
    """Name the oldest driver that some build runs on."""
    if not builds:
        return "none"
    oldest = builds[0]
    if oldest.archs and not any(name.startswith("sm_") for name in oldest.archs):
        return f"CUDA {oldest.cuda}'s"  # An older one cannot compile its PTX.
    known = raised.get(oldest.major) or _OLDEST_DRIVERS.get(oldest.major)
    return str(known) if known else f"CUDA {oldest.major}'s"
