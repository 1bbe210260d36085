"""``cuwheel merge`` against ``wheel unpack``, copy and ``wheel pack``, on CuPy's two wheels.

Needs pip and wheel, a 207 MB download, and 5 GB of scratch space.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from cuwheel._merge.verification import scan_wheels
from cuwheel._wheelfile.output import Packed, Spool, write_wheel
from cuwheel._wheelfile.wheel import open_wheel
from cuwheel._wheelfile.zip_reader import Archive, ZipEntry

MAJORS = (12, 13)
PACKAGES = ("cupy", "cupy_backends", "cupyx")
SCALE = 10
EMPTY_DEFLATE_BLOCK = b"\0\0\0\xff\xff"

# A child's peak memory starts from its parent's, so a small process must do the starting.
MEASURE = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
command = [sys.executable, *sys.argv[1:]]
child = os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    """The wall and CPU seconds of a run, and its peak memory."""

    wall: float
    cpu: float
    megabytes: float


def run_module(*arguments: str | Path) -> Cost:
    """Run ``python -m`` with these arguments, and return the cost."""
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-Sc", MEASURE, "-m", *map(str, arguments)])
    cpu, kibibytes = map(float, output.split())
    return Cost(time.perf_counter() - start, cpu, kibibytes * 1024 / 1e6)


def with_cuwheel(wheels: list[Path], scratch: Path) -> Cost:
    """Merge the wheels with ``cuwheel merge``."""
    return run_module("cuwheel", "merge", *wheels, "--name=cupy", "-o", scratch)


def with_wheel(wheels: list[Path], scratch: Path) -> Cost:
    """Merge the wheels with ``wheel unpack`` and ``wheel pack``.

    Folders are renamed into place, which is the cheapest that the copy can be.
    """
    start = time.perf_counter()
    costs = [run_module("wheel", "unpack", wheel, "-d", scratch) for wheel in wheels]
    trees = sorted(scratch.iterdir())
    merged = scratch / "merged"
    for package in PACKAGES:
        (merged / package).mkdir(parents=True)
        for major, tree in zip(MAJORS, trees, strict=True):
            (tree / package).rename(merged / package / f"cu{major}")
    (dist_info,) = trees[-1].glob("*.dist-info")
    dist_info.rename(merged / dist_info.name)
    costs.append(run_module("wheel", "pack", merged, "-d", scratch))
    return Cost(
        time.perf_counter() - start, sum(x.cpu for x in costs), max(x.megabytes for x in costs)
    )


class Padded(NamedTuple):
    """A copy of a file that is compressed differently, so that the merge must unpack each copy."""

    archive: Archive
    original: ZipEntry
    padding: bytes

    def packed_chunks(self, _member: ZipEntry) -> Iterator[bytes]:
        """Yield empty deflate blocks, and then the original's compressed bytes."""
        yield self.padding
        yield from self.archive.packed_chunks(self.original)


def enlarged(path: Path, folder: Path) -> Path:
    """Write a wheel with SCALE copies of every file in this one's packages, and return its path."""
    with open_wheel(path) as wheel, tempfile.TemporaryDirectory(dir=folder) as scratch:
        files = {}
        for name, hash_ in scan_wheels([wheel])[0].hashes.items():
            member = wheel.archive.members[name]
            files[name] = Packed(member, hash_, wheel.archive)
            top, _, rest = name.partition("/")
            for number in range(1, SCALE if top in PACKAGES else 1):
                padding = EMPTY_DEFLATE_BLOCK * number if member.method else b""
                copy = member._replace(packed_size=member.packed_size + len(padding))
                store = Padded(wheel.archive, member, padding)
                files[f"{top}/copy{number}/{rest}"] = Packed(copy, hash_, store)
        spool = Spool(Path(scratch), (2026, 1, 1, 0, 0, 0))
        write_wheel(folder / path.name, files, wheel.dist_info, spool)
    return folder / path.name


def measure(merge: Callable[[list[Path], Path], Cost], wheels: list[Path], scratch: Path) -> Cost:
    """Return the cost of one merge in a fresh scratch folder."""
    scratch.mkdir()
    os.sync()  # So that no run pays for writing back the files of the one before.
    cost = merge(wheels, scratch)
    shutil.rmtree(scratch)
    return cost


def report(label: str, costs: list[Cost]) -> Cost:
    """Print and return the median of the costs."""
    cost = Cost(*map(statistics.median, zip(*costs, strict=True)))
    print(f"{label:<34}{cost.wall:7.2f} s wall {cost.cpu:7.2f} s CPU {cost.megabytes:5.0f} MB")
    return cost


def main() -> None:
    """Download the wheels, time both ways to merge them, and print the comparison."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as name:
        folder, scratch = Path(name), Path(name, "scratch")
        names = [f"cupy-cuda{major}x==14.2.0" for major in MAJORS]
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "-d", name]
        subprocess.run([*download, *names], check=True)
        wheels = sorted(folder.glob("*.whl"))
        wheel_costs, cuwheel_costs = [], []
        for _ in range(runs):
            wheel_costs.append(measure(with_wheel, wheels, scratch))
            cuwheel_costs.append(measure(with_cuwheel, wheels, scratch))
        theirs = report("wheel unpack, copy, wheel pack", wheel_costs)
        ours = report("cuwheel merge", cuwheel_costs)
        (folder / "large").mkdir()
        large = [enlarged(wheel, folder / "large") for wheel in wheels]
        label = f"cuwheel merge, {SCALE} times the size"
        scaled = report(label, [measure(with_cuwheel, large, scratch)])
    print(f"{theirs.wall / ours.wall:.1f} times as fast on {len(os.sched_getaffinity(0))} cores")
    print(f"{scaled.wall / ours.wall:.1f} times as long at {SCALE} times the size")


if __name__ == "__main__":
    main()
