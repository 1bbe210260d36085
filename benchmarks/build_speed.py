"""Time `python -m build -nw` for cuwheel and its peers, interleaved in one run.

Run it with `make benchmark`. It prints the median wall times, and cuwheel's ratios.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from cuwheel._settings.values import CudaRequest
from cuwheel._toolchain.discovery import require_toolkit
from sample_project import generate, version_from_git

# Each backend gets an environment of its own, since some plug into setuptools and slow it down.
PEERS = {
    "setuptools": ["setuptools"],
    "scikit-build-core": ["scikit-build-core", "cmake", "ninja"],
    "scikit-build-core + ccache": ["scikit-build-core", "cmake", "ninja"],
    "meson-python": ["meson-python", "ninja", "patchelf"],
}
# With --scm, these take their version from git.
WITH_SCM = ("cuwheel", "scikit-build-core")
MODULES = 6
REPEATS_OF_QUICK_CASES = 3
BACKEND = Path(__file__).resolve().parents[1] / "backend"


class Measured(NamedTuple):
    seconds: float
    peak_megabytes: float
    log: str


class Backend(NamedTuple):
    name: str
    python: Path
    scm: bool


def uv(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def install(name: str, folder: Path, scm: bool, *requirements: str) -> Backend:
    python = folder / "bin/python"
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", python, "--compile-bytecode", "build", "Cython", *requirements)
    if scm:
        uv("pip", "install", "--python", python, "--compile-bytecode", "setuptools-scm")
    return Backend(name, python, scm)


class Contender:
    """One backend with its own copy of the project, and its own empty caches."""

    def __init__(self, backend: Backend, folder: Path, jobs: int, modules: int = MODULES) -> None:
        self.backend, self.python, self.scm = backend
        self.folder, self.jobs, self.modules = folder, jobs, modules
        self.checkouts = 0
        self.check_out()

    def check_out(self, requirement: str = "") -> None:
        self.checkouts += 1
        self.root = self.folder / f"checkout-{self.checkouts}"
        generate(self.root, self.backend, self.modules, self.jobs, requirement)
        if self.scm:
            version_from_git(self.root, self.backend)

    def edit(self) -> None:
        with (self.root / "src/sample/_cpp/m0/mean.cpp").open("a") as source:
            source.write(f"int edit_{time.time_ns()}() {{ return 1; }}\n")

    def build(self, major: int = 13, isolated: bool = False) -> Measured:
        toolkit = require_toolkit(CudaRequest(major))
        environment = os.environ | {
            "PATH": f"{self.python.parent}{os.pathsep}{os.environ['PATH']}",
            "CUDA_PATH": str(toolkit.root),
            "CUDACXX": str(toolkit.nvcc),
            "CXX": "g++",  # Or Meson would pick up ccache by itself.
            "CUWHEEL_CACHE_DIR": str(self.folder / "cuwheel"),
            "CCACHE_DIR": str(self.folder / "ccache"),
            "CCACHE_BASEDIR": str(self.root),
            "CCACHE_NOHASHDIR": "1",
        }
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [str(self.python), "-m", "build", "-w" if isolated else "-nw"]
        command += ["-Cbuild-dir=build"] if self.backend == "meson-python" else []
        with tempfile.TemporaryFile("w+") as log:
            started = time.perf_counter()
            with subprocess.Popen(
                command, cwd=self.root, env=environment, stdout=log, stderr=log
            ) as process:
                _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
            log.seek(0)
            measured = Measured(seconds, usage.ru_maxrss / 1000, log.read())
        if status:
            sys.exit(f"{self.backend} failed:\n{measured.log}")
        with zipfile.ZipFile(next(self.root.glob("dist/*.whl"))) as wheel:
            if sum(name.endswith(".so") for name in wheel.namelist()) != self.modules:
                sys.exit(f"{self.backend} left modules out of its wheel")
        return measured


Times = dict[str, dict[str, list[float]]]


def one_round(folder: Path, backends: list[Backend], jobs: int, times: Times) -> Contender:
    contenders = [Contender(each, folder / str(i), jobs) for i, each in enumerate(backends)]

    def time_each(case: str, before: str = "") -> None:
        for contender in contenders:
            if before:
                getattr(contender, before)()
            times[case][contender.backend].append(seconds := contender.build().seconds)
            print(f"{case}, {contender.backend}: {seconds:.2f} s", file=sys.stderr)

    time_each("cold")
    for _ in range(REPEATS_OF_QUICK_CASES):
        time_each("no change")
        time_each("one .cpp edited", "edit")
    time_each("same tree, new folder", "check_out")
    ours = next(each for each in contenders if each.backend == "cuwheel")
    times["second major"]["cuwheel"].append(ours.build(major=12).seconds)
    return ours


def report(times: Times, backends: list[str]) -> None:
    medians = {
        case: {name: statistics.median(runs) for name, runs in by_backend.items()}
        for case, by_backend in times.items()
    }
    second_major = medians.pop("second major")["cuwheel"]
    print(f"| Case | {' | '.join(backends)} | Ratio |\n|---{'|---' * len(backends)}|---|")
    for case, row in medians.items():
        peers = [name for name in backends[1:] if not ("folder" in case and "ccache" in name)]
        ratio = f"{row['cuwheel'] / min(row[name] for name in peers):.3f}" if peers else ""
        print(f"| {case} | {' | '.join(f'{row[name]:.2f} s' for name in backends)} | {ratio} |")
    ratio = f"{second_major / medians['cold']['cuwheel']:.2f}"
    print(f"\nThe second major: {second_major:.2f} s, {ratio} of the first.")


def report_isolated(ours: Contender, requirement: str) -> None:
    ours.check_out(requirement)
    ours.build(isolated=True)
    summary = re.findall(r"\d+ steps run, \d+ cached", ours.build(isolated=True).log)
    print(f"A second isolated build: {summary[0]}.")


def report_scale(small: Contender, folder: Path) -> None:
    large = Contender(
        Backend(small.backend, small.python, small.scm), folder, small.jobs, 10 * MODULES
    )
    shutil.copytree(small.folder / "cuwheel", folder / "cuwheel")
    large.build()
    runs = [(small.build(), large.build()) for _ in range(REPEATS_OF_QUICK_CASES)]
    few, many = (statistics.median(run.seconds for run in side) for side in zip(*runs, strict=True))
    print(
        f"{large.modules} modules, no change: {many:.2f} s, {many / few:.1f} times the time of "
        f"{MODULES}, in {max(run.peak_megabytes for _, run in runs):.0f} MB."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--no-scale", action="store_true", help="leave out the 60-module case")
    parser.add_argument(
        "--scm", action="store_true", help="only two backends, each with setuptools-scm"
    )
    args = parser.parse_args()
    times: Times = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        source = shutil.copytree(BACKEND, Path(folder, "backend"))
        uv("build", "--wheel", source, "--out-dir", folder)
        requirement = f"cuwheel @ {next(Path(folder).glob('*.whl')).as_uri()}"
        wanted = {"cuwheel": [requirement]} | {name: PEERS[name] for name in args.peers}
        if args.scm:
            wanted = {name: wanted[name] for name in WITH_SCM}
        backends = [
            install(name, Path(folder, f"environment-{i}"), args.scm, *requirements)
            for i, (name, requirements) in enumerate(wanted.items())
        ]
        for number in range(args.rounds):
            # Each round starts with another backend, so that drift favours none.
            order = backends[number % len(backends) :] + backends[: number % len(backends)]
            ours = one_round(Path(folder, str(number)), order, args.jobs, times)
        report(times, list(wanted))
        if args.scm:
            return
        report_isolated(ours, requirement)
        if not args.no_scale:
            report_scale(ours, Path(folder, "large"))


if __name__ == "__main__":
    main()
