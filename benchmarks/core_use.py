"""Time cold builds of a project of heavy .cu files, for cuwheel and scikit-build-core in turns.

It runs `python -m build -nw` with this Python, and installs nothing. So it needs cuwheel, build,
Cython and scikit-build-core here, and nvcc, cmake and ninja on the machine.
"""

import argparse
import os
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from cuwheel._engine.jobs import default_budget
from cuwheel._settings.values import CudaRequest
from cuwheel._toolchain.discovery import require_toolkit
from cuwheel._toolchain.toolkit import Toolkit
from heavy_project import ARCHS, BACKENDS, CALLS, generate

# A shell's variables that would change one backend's work and not the other's.
SETTINGS = re.compile(
    r"(CUWHEEL|CMAKE|SKBUILD|CCACHE|NVCC)_.*|.*FLAGS|CUDAARCHS|TORCH_CUDA_ARCH_LIST|CUDAHOSTCXX"
)


class Timing(NamedTuple):
    wall: float
    cpu: float


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_of_machine() -> float:
    """Return the seconds for which the cores that this process may use have not been idle."""
    ours, ticks = {f"cpu{number}" for number in os.sched_getaffinity(0)}, 0
    for name, *counts in map(str.split, Path("/proc/stat").read_text().splitlines()):
        if name in ours:
            ticks += sum(map(int, counts[:3]))  # User, nice and system.
    return ticks / os.sysconf("SC_CLK_TCK")


def cold_build(backend: str, toolkit: Toolkit, files: list[str], archs: list[str]) -> Timing:
    """Build a new copy of the project with empty caches, and check its wheel."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        generate(folder / "project", backend, files, archs)
        environment = {key: os.environ[key] for key in os.environ if not SETTINGS.fullmatch(key)}
        environment |= {
            "PATH": f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}",
            "CUDA_PATH": str(toolkit.root),
            "CUDACXX": str(toolkit.nvcc),
            "CXX": "g++",
            "CUWHEEL_CACHE_DIR": str(folder / "cuwheel"),
            "CCACHE_DIR": str(folder / "ccache"),
        }
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        # --skip-dependency-check, since a machine's own cmake and ninja serve as well as PyPI's.
        command = [sys.executable, "-m", "build", "-nw", "--skip-dependency-check"]
        before = time.perf_counter(), cpu_of_children(), cpu_of_machine()
        done = subprocess.run(
            command, cwd=folder / "project", env=environment, capture_output=True, text=True
        )
        timing = Timing(time.perf_counter() - before[0], cpu_of_children() - before[1])
        others = max(0, cpu_of_machine() - before[2] - timing.cpu) / timing.wall
        if done.returncode:
            sys.exit(f"{backend} failed:\n{done.stdout}{done.stderr}")
        check_wheel(backend, folder, files)
    print(
        f"{backend}: {timing.wall:.1f} s, {timing.cpu / timing.wall:.2f} cores busy; "
        f"other programs took {others:.2f}",
        flush=True,
    )
    return timing


def check_wheel(backend: str, folder: Path, files: list[str]) -> None:
    with zipfile.ZipFile(next(folder.glob("project/dist/*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    code = f"from heavy._algorithms import {', '.join(files)}"
    if subprocess.run([sys.executable, "-c", code], cwd=folder / "site").returncode:
        sys.exit(f"{backend} built a module that does not import")


def warm_up(toolkit: Toolkit) -> None:
    """Read the tools once, or whichever backend goes first would pay for the disk."""
    commands = (
        [toolkit.nvcc, "-M", "-include", "cub/cub.cuh", "warm.cu"],
        [toolkit.nvcc, "-shared", "-Xcompiler=-fPIC", "warm.cu"],
        [sys.executable, "-c", "import build, setuptools.build_meta, Cython.Compiler.Main"],
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "warm.cu").write_text("__global__ void k() {}\n")
        for command in commands:
            subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)


def report(timings: dict[str, list[Timing]]) -> None:
    walls = {name: statistics.median(run.wall for run in runs) for name, runs in timings.items()}
    print("\n| | Wall | CPU | Cores busy | cuwheel against it |\n|---|---|---|---|---|")
    for name, runs in timings.items():
        cpu = statistics.median(run.cpu for run in runs)
        busy = statistics.median(run.cpu / run.wall for run in runs)
        ratio = "" if name == "cuwheel" else f"{walls['cuwheel'] / walls[name]:.2f}"
        print(f"| {name} | {walls[name]:.1f} s | {cpu:.1f} s | {busy:.2f} | {ratio} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--files", nargs="+", choices=CALLS, default=list(CALLS))
    parser.add_argument("--archs", nargs="+", default=list(ARCHS))
    parser.add_argument("--peers", nargs="*", choices=BACKENDS[1:], default=list(BACKENDS[1:]))
    args = parser.parse_args()
    if args.peers and not find_spec("scikit_build_core"):
        sys.exit("scikit-build-core is not installed; `--peers` with no name times cuwheel alone")
    backends = ["cuwheel", *args.peers]
    if BACKENDS[-1] in backends and not shutil.which("ccache"):
        print(f"ccache is not on PATH, so {backends.pop(backends.index(BACKENDS[-1]))} is left out")
    toolkit = require_toolkit(CudaRequest(13))
    print(
        f"{', '.join(args.files)} for {', '.join(args.archs)}; "
        f"CUDA {'.'.join(map(str, toolkit.version))}, Python {sys.version.split()[0]}, "
        f"{len(os.sched_getaffinity(0))} cores, at most {default_budget().threads} threads",
        flush=True,
    )
    warm_up(toolkit)
    timings: dict[str, list[Timing]] = {name: [] for name in backends}
    for number in range(args.rounds):
        # Each round starts with another backend, so that drift favours none.
        first = number % len(backends)
        for name in backends[first:] + backends[:first]:
            timings[name].append(cold_build(name, toolkit, args.files, args.archs))
    report(timings)


if __name__ == "__main__":
    main()
