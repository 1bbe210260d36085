"""Time `cuwheel release` of the heavy project beside scikit-build-core's builds of its wheels.

Both get the same Pythons, toolkits and gcc, which are downloaded before any clock starts.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from build_speed import uv
from cuwheel._settings.release_table import release_settings
from cuwheel._settings.values import CudaRequest
from cuwheel._toolchain.portable_gcc import portable_gcc
from cuwheel._toolchain.portable_python import conda_python
from cuwheel._toolchain.toolkit_download import install_toolkit
from heavy_project import ARCHS, CALLS, generate

MAJORS = (12, 13)
PEER = "scikit-build-core"


class Cost(NamedTuple):
    wall: float
    cpu: float
    log: str = ""


def timed(root: Path, variables: dict[str, str], *command: str | Path) -> Cost:
    before, started = os.times(), time.perf_counter()
    done = subprocess.run(
        command, cwd=root, env=os.environ | variables, capture_output=True, text=True
    )
    wall, after = time.perf_counter() - started, os.times()
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    cpu = sum(after[2:4]) - sum(before[2:4])  # The children's user and system time.
    print(f"{root.name}: {wall:.1f} s, {cpu:.1f} s of CPU", file=sys.stderr)
    return Cost(wall, cpu, done.stderr)


def release(root: Path, pythons: str) -> Cost:
    options = ["--python", pythons, "--cuda", ",".join(map(str, MAJORS)), "--no-test"]
    variables = {"CUWHEEL_CACHE_DIR": f"{root}-cache"}
    return timed(root, variables, sys.executable, "-m", "cuwheel", "release", *options)


def peers_builds(folder: Path, args: argparse.Namespace) -> list[Cost]:
    """Build a wheel for each Python and major in turn, each with every core."""
    compiler = portable_gcc(os.uname().machine, "2.28").program("g++")
    costs = []
    for version in release_settings({}, {"python": args.python}).python:
        python = folder / version.abi / "bin/python"
        uv("venv", "--python", conda_python(version), python.parents[1])
        requirements = (PEER, "build", "cmake", "Cython", "ninja")
        uv("pip", "install", "--python", python, "--compile-bytecode", *requirements)
        for major in MAJORS:
            root = folder / f"{PEER}-{version.abi}-cu{major}"
            generate(root, PEER, args.algorithms, args.archs)
            variables = {
                "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}",
                "CUDACXX": str(install_toolkit(CudaRequest(major)).root / "bin/nvcc"),
                "CUDAHOSTCXX": compiler,
                "CXX": compiler,
            }
            costs.append(timed(root, variables, python, "-m", "build", "-nw"))
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.11,3.12,3.13,3.14")
    parser.add_argument("--archs", nargs="+", default=ARCHS)
    parser.add_argument("--algorithms", nargs="+", choices=CALLS, default=list(CALLS))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        generate(folder / "downloads", "cuwheel", (), args.archs)
        release(folder / "downloads", args.python)
        generate(folder / "cuwheel", "cuwheel", args.algorithms, args.archs)
        cold = release(folder / "cuwheel", args.python)
        again = release(folder / "cuwheel", args.python)
        wheels = len(list(folder.glob("cuwheel/dist/*.whl")))
        builds = peers_builds(folder, args)
    peer = Cost(sum(each.wall for each in builds), sum(each.cpu for each in builds))
    print(
        f"| On {len(os.sched_getaffinity(0))} cores | Wall | CPU | Steps run |\n|---|---|---|---|"
    )
    rows = {f"{PEER}, {len(builds)} builds": peer, "cuwheel": cold, "cuwheel again": again}
    for case, cost in rows.items():
        steps = "".join(re.findall(r"(\d+) steps run", cost.log))
        print(f"| {case} | {cost.wall:.1f} s | {cost.cpu:.1f} s | {steps} |")
    print(
        f"\nRatio: {cold.wall / peer.wall:.2f} in wall time, {cold.cpu / peer.cpu:.2f} in CPU time."
    )
    print(f"Again, for each wheel: {again.wall / wheels:.1f} s, {again.cpu / wheels:.1f} s of CPU.")


if __name__ == "__main__":
    main()
