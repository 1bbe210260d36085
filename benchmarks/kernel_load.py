"""How long until a new small kernel can be called: cuwheel.load against its peers.

Every measurement is a new process that is timed after its imports, on a source that no cache has
seen. A peer that is not installed, or that needs a GPU and has none, is reported and left out.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

KERNEL = """
__global__ void add(const float* x, const float* y, float* z, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) z[i] = x[i] + y[i];
}
"""
HOST_FUNCTION = """
void run(TENSOR x, TENSOR y, TENSOR z) {
    add<<<4, 256>>>((float*)x.data_ptr(), (float*)y.data_ptr(), (float*)z.data_ptr(), z.size(0));
}
"""


class Contender(NamedTuple):
    imports: str
    timed: str
    host_code: str = ""


NEW = "cuwheel.load, new"
LOAD = Contender("from cuwheel import load", "load('k.cu', archs=ARCH or None).add")
LAZY_LOAD = Contender("import cuwheel", f"cuwheel.{LOAD.timed}")
CONTENDERS = {
    "torch load_inline": Contender(
        "from torch.utils.cpp_extension import load_inline",
        "load_inline('k', 'void run(at::Tensor, at::Tensor, at::Tensor);', SOURCE,"
        " functions=['run'], build_directory='.').run",
        HOST_FUNCTION.replace("TENSOR", "at::Tensor"),
    ),
    "tvm-ffi load_inline": Contender(
        "from tvm_ffi.cpp import load_inline",
        "load_inline('k', cuda_sources=SOURCE, functions=['run'], build_directory='.').run",
        HOST_FUNCTION.replace("TENSOR", "tvm::ffi::TensorView"),
    ),
    "nvcc -cubin": Contender(
        "import subprocess",
        "subprocess.run(['nvcc', '-cubin', f'-arch=sm_{ARCH}' if ARCH else '-arch=native', 'k.cu'],"
        " check=True)",
    ),
    NEW: LOAD,
}


def time_once(contender: Contender, folder: Path, arch: str) -> float:
    script = (
        f"import time; {contender.imports}; ARCH = {arch!r}; SOURCE = open('k.cu').read()\n"
        f"start = time.perf_counter(); {contender.timed}; print(time.perf_counter() - start)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, capture_output=True, text=True, check=True
    )
    return float(done.stdout.split()[-1])


def measure(name: str, root: Path, arch: str) -> dict[str, float]:
    contender, folder = CONTENDERS[name], Path(tempfile.mkdtemp(dir=root))
    unseen = f"__device__ int unseen_{uuid.uuid4().hex};"
    (folder / "k.cu").write_text(unseen + KERNEL + contender.host_code)
    try:
        times = {name: time_once(contender, folder, arch)}
    except subprocess.CalledProcessError as error:
        print(f"{name} failed: {error.stderr.strip().splitlines()[-1]}", file=sys.stderr)
        return {}
    if name == NEW:
        times["cuwheel.load, cached"] = time_once(LOAD, folder, arch)
        times["cuwheel.load, cached, with its lazy imports"] = time_once(LAZY_LOAD, folder, arch)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--arch", default="", help="such as 90; needed where there is no GPU")
    arguments = parser.parse_args()
    if arguments.arch:
        dotted = f"{arguments.arch[:-1]}.{arguments.arch[-1]}"
        os.environ.update(TORCH_CUDA_ARCH_LIST=dotted, TVM_FFI_CUDA_ARCH_LIST=dotted)

    times: dict[str, list[float]] = {}
    # Each contender runs up to two compilers at once; three cores each keeps them apart.
    workers = max(1, len(os.sched_getaffinity(0)) // 3)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(workers) as pool:
        root = Path(folder)
        os.environ["CUWHEEL_CACHE_DIR"] = str(root / "cache")
        first = measure(NEW, root, arguments.arch)
        times["cuwheel.load, first ever (builds the launcher)"] = [first[NEW]]
        names = [name for name in CONTENDERS for _ in range(arguments.rounds)]
        for result in pool.map(lambda name: measure(name, root, arguments.arch), names):
            for name, seconds in result.items():
                times.setdefault(name, []).append(seconds)
    print_table(times, NEW)


def print_table(times: dict[str, list[float]], base: str) -> None:
    ours = statistics.median(times[base])
    print(f"{'':48} median s   min s   max s   / cuwheel")
    for name, samples in times.items():
        median = statistics.median(samples)
        print(
            f"{name:48} {median:8.3f} {min(samples):7.3f} {max(samples):7.3f} {median / ours:9.2f}"
        )


if __name__ == "__main__":
    main()
