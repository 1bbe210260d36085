"""Time a PyTorch extension's builds beside CUDAExtension with ninja, at equal flags and archs.

Give it Pythons that each have another release of PyTorch with CUDA, and build, ninja and
setuptools. An index offers each release for one CUDA major, so CUDAExtension's build for that
major is counted for the other too. The first Python also gives the cold and the unchanged case.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cuwheel
from cuwheel._settings.values import CudaRequest
from cuwheel._toolchain.toolkit_download import install_toolkit
from heavy_project import CALLS, SOURCE
from release_speed import Cost, timed

BINDING = """\
#include <torch/extension.h>
at::Tensor sorted(const at::Tensor& x);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("sorted", sorted); }
"""
OPERATOR = """\
#include <ATen/ATen.h>
#include <c10/cuda/CUDAStream.h>
#include "api.hpp"

__global__ void copy_kernel(const int* x, int* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i];
}

at::Tensor sorted(const at::Tensor& x) {
  at::Tensor y = at::empty_like(x);
  copy_kernel<<<(x.numel() + 255) / 256, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<int>(), y.data_ptr<int>(), x.numel());
  TORCH_CHECK(sort_values(y.data_ptr(), y.numel(), 'i') == 0);
  return y;
}
"""
PYPROJECT = """\
[build-system]
requires = []
build-backend = "{backend}"

[project]
name = "ext"
version = "1.0"
"""
SETUP = """\
from glob import glob
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

flags = {"cxx": ["-O2", "-g0", "-DNDEBUG"], "nvcc": ["-O2", "-DNDEBUG"]}
sources = ["src/ext/_C.cpp", *glob("src/ext/_cpp/C/*.cu")]
setup(
    ext_modules=[CUDAExtension("ext._C", sources, extra_compile_args=flags)],
    cmdclass={"build_ext": BuildExtension},
)
"""
FACTS = "import json, torch; print(json.dumps([torch.__version__, torch.version.cuda]))"


def generate(root: Path, is_peer: bool, copies: int) -> Path:
    """Write the project. Each copy adds three files that read no header of PyTorch."""
    names = {f"{name}{copy or ''}": CALLS[name] for copy in range(copies) for name in CALLS}
    backend = "setuptools.build_meta" if is_peer else "cuwheel.backend"
    files = {
        "pyproject.toml": PYPROJECT.format(backend=backend),
        "src/ext/__init__.py": "",
        "src/ext/_C.cpp": BINDING,
        "src/ext/_cpp/C/operator.cu": OPERATOR,
        "src/ext/_cpp/C/api.hpp": "int sort_values(void* values, int count, char type);\n",
        **{f"src/ext/_cpp/C/{n}.cu": SOURCE.format(name=n, call=c) for n, c in names.items()},
        **({"setup.py": SETUP} if is_peer else {}),
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


class Environment:
    """A Python with PyTorch, and the toolkit of that one's major."""

    def __init__(self, python: Path, folder: Path) -> None:
        version, cuda = json.loads(subprocess.check_output([python, "-c", FACTS]))
        self.python, self.release = python, ".".join(version.split(".")[:2])
        toolkit = install_toolkit(CudaRequest(int(cuda.partition(".")[0]))).root
        (target,) = toolkit.glob("targets/*")
        # CUDAExtension expects the layout of NVIDIA's installer.
        home = folder / f"cuda-for-{self.release}"
        (home / "bin").mkdir(parents=True)
        (home / "bin/nvcc").write_text(f'#!/bin/sh\nexec "{toolkit}/bin/nvcc" "$@"\n')
        (home / "bin/nvcc").chmod(0o755)
        (home / "include").symlink_to(target / "include")
        (home / "lib64").symlink_to(target / "lib")
        self.peers_variables = {
            "CUDA_HOME": str(home),
            "MAX_JOBS": str(len(os.sched_getaffinity(0))),
            "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}",
        }
        self.variables = {"PYTHONPATH": str(Path(cuwheel.__file__).parents[1])}

    def peer(self, root: Path) -> Cost:
        return timed(root, self.peers_variables, self.python, "-m", "build", "-nw")

    def ours(self, root: Path, *command: str) -> Cost:
        variables = self.variables | {"CUWHEEL_CACHE_DIR": f"{root}-cache"}
        return timed(root, variables, self.python, "-m", *command)


def share_without_torch(root: Path) -> float:
    """Return the share of ninja's compile time that went into files with no header of PyTorch."""
    lines = next(root.rglob(".ninja_log")).read_text().splitlines()[1:]
    times = {Path(row[3]).stem: int(row[1]) - int(row[0]) for row in map(str.split, lines)}
    return 1 - (times["_C"] + times["operator"]) / sum(times.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="+", type=Path)
    parser.add_argument("--archs", default="9.0")
    parser.add_argument("--copies", type=int, default=3, help="of the files without PyTorch")
    args = parser.parse_args()
    os.environ["TORCH_CUDA_ARCH_LIST"] = args.archs
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        environments = [Environment(python.absolute(), folder) for python in args.pythons]
        first, releases = environments[0], ",".join(each.release for each in environments)
        subprocess.run(
            [sys.executable, "-m", "cuwheel", "toolkit", "install", "--torch", releases], check=True
        )
        roots = [generate(folder / f"peer-{x.release}", True, args.copies) for x in environments]
        peers = [each.peer(root) for each, root in zip(environments, roots, strict=True)]
        shares = ", ".join(f"{share_without_torch(root):.0%}" for root in roots)
        plain, merged = (generate(folder / each, False, args.copies) for each in ("one", "all"))
        rows = {"cold": (first.ours(plain, "build", "-nw"), peers[0])}
        rows["no change"] = (
            min(first.ours(plain, "build", "-nw") for _ in range(3)),
            min(first.peer(roots[0]) for _ in range(3)),
        )
        rows[f"{releases}, both majors"] = (
            first.ours(merged, "cuwheel", "build", "-n", "-C", f"torch={releases}"),
            Cost(2 * sum(each.wall for each in peers), 2 * sum(each.cpu for each in peers)),
        )
    print("| Case | cuwheel | CUDAExtension | Ratio | Of CPU time |\n|---|---|---|---|---|")
    for case, (ours, peer) in rows.items():
        ratios = f"{ours.wall / peer.wall:.2f} | {ours.cpu / peer.cpu:.2f}"
        print(f"| {case} | {ours.wall:.1f} s | {peer.wall:.1f} s | {ratios} |")
    print(f"\nShare of CUDAExtension's compile time that reads no header of PyTorch: {shares}.")


if __name__ == "__main__":
    main()
