"""Time a PyTorch extension's builds beside CUDAExtension with ninja, at equal flags and archs.

Run it with a Python that has a PyTorch with CUDA, cuwheel, build, ninja and setuptools. Several
releases are compared with as many of CUDAExtension's builds, each counted as the installed one's.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from cuwheel._settings.values import CudaRequest
from cuwheel._toolchain.discovery import require_toolkit
from cuwheel._torch.chosen_releases import installed_torch
from release_speed import Cost, timed
from torch_projects import SHAPES, generate

BUILD = (sys.executable, "-m", "build", "-nw")


def peers_variables(folder: Path) -> dict[str, str]:
    """Give CUDAExtension the toolkit that cuwheel takes, in the layout of NVIDIA's installer."""
    torch = installed_torch()
    if torch is None or torch.cuda_major is None:
        sys.exit("this needs a PyTorch with CUDA")
    toolkit = require_toolkit(CudaRequest(torch.cuda_major)).root
    (target,) = toolkit.glob("targets/*")
    home = folder / "cuda"
    (home / "bin").mkdir(parents=True)
    (home / "bin/nvcc").write_text(f'#!/bin/sh\nexec "{toolkit}/bin/nvcc" "$@"\n')
    (home / "bin/nvcc").chmod(0o755)
    (home / "include").symlink_to(target / "include")
    (home / "lib64").symlink_to(target / "lib")
    return {
        "CUDA_HOME": str(home),
        "CCACHE_DISABLE": "1",
        "MAX_JOBS": str(len(os.sched_getaffinity(0))),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }


def ours(root: Path, *settings: str) -> Cost:
    return timed(root, {"CUWHEEL_CACHE_DIR": f"{root}-cache"}, *BUILD, *settings)


def wheel_size(root: Path) -> int:
    (wheel,) = root.glob("dist/*.whl")
    return wheel.stat().st_size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--size", type=int, default=7)
    parser.add_argument("--archs", default="9.0")
    parser.add_argument("--torch", help="releases whose headers are installed, such as 2.10,2.13")
    args = parser.parse_args()
    os.environ["TORCH_CUDA_ARCH_LIST"] = args.archs
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        variables = peers_variables(folder)
        theirs = generate(folder / "peer", args.shape, args.size, is_peer=True)
        one = generate(folder / "one", args.shape, args.size, is_peer=False)
        peer = timed(theirs, variables, *BUILD)
        rows = {"cold": (ours(one), peer)}
        rows["no change"] = (ours(one), timed(theirs, variables, *BUILD))
        if args.torch:
            count = len(args.torch.split(","))
            several = generate(folder / "several", args.shape, args.size, is_peer=False)
            cost = ours(several, "-C", f"torch={args.torch}")
            rows[args.torch] = (cost, Cost(count * peer.wall, count * peer.cpu))
            growth = wheel_size(several) / wheel_size(one)
            print(f"The wheel for {count} releases is {growth:.2f} times that for one.\n")
    print("| Case | cuwheel | CUDAExtension | Ratio | In CPU time |\n|---|---|---|---|---|")
    for case, (own, other) in rows.items():
        ratios = f"{own.wall / other.wall:.2f} | {own.cpu / other.cpu:.2f}"
        print(f"| {case} | {own.wall:.1f} s | {other.wall:.1f} s | {ratios} |")


if __name__ == "__main__":
    main()
