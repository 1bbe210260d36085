"""The host's time for one launch of z = x + y: a kernel handle against its peers. Needs a GPU.

Launches are timed in batches too short to fill the driver's queue, so the GPU never holds the host
back. The contenders take turns, in one process.
"""

import ctypes
import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import cupy
import numpy as np
import torch

import cuwheel
from kernel_load import KERNEL

BATCH, ROUNDS, N = 200, 300, 1024
LOOP = """
extern "C" void launch_many(float* x, float* y, float* z, int count) {
    while (count--) add<<<4, 256>>>(x, y, z, 1024);
}
"""


def cpp_loop() -> Callable[..., None]:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "loop.cu"), Path(folder, "loop.so")
        source.write_text(KERNEL + LOOP)
        flags = ["-O2", "-arch=native", "-shared", "-Xcompiler=-fPIC"]
        subprocess.run(["nvcc", *flags, source, "-o", library], check=True)
        return ctypes.CDLL(str(library)).launch_many


def main() -> None:
    x, y, z = (torch.ones(N, device="cuda") for _ in range(3))
    cx, cy, cz = map(cupy.from_dlpack, (x, y, z))
    names = {"torch": torch, "x": x, "y": y, "z": z, "n": N, "ops": cuwheel.load(source=KERNEL)}
    names |= {"cx": cx, "cy": cy, "cz": cz, "n32": np.int32(N)}
    names["raw"] = cupy.RawKernel(f'extern "C" {KERNEL}', "add")
    statements = {
        "cuwheel, torch tensors": "ops.add[4, 256](x, y, z, n)",
        "cuwheel, CuPy arrays": "ops.add[4, 256](cx, cy, cz, n)",
        "CuPy RawKernel": "raw((4,), (256,), (cx, cy, cz, n32))",
        "torch.add(out=)": "torch.add(x, y, out=z)",
    }
    launch_many = cpp_loop()
    pointers = [ctypes.c_void_p(each.data_ptr()) for each in (x, y, z)]
    timers = {
        "C++ <<<>>>": (timeit.Timer(lambda: launch_many(*pointers, BATCH)), 1),
        **{name: (timeit.Timer(text, globals=names), BATCH) for name, text in statements.items()},
    }
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(ROUNDS):
        for name, (timer, repeats) in timers.items():
            z.zero_()
            torch.cuda.synchronize()
            times[name].append(timer.timeit(repeats) / BATCH * 1e6)
            if not bool((z == 2).all()):
                raise SystemExit(f"{name} gave a wrong result")

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, CuPy {cupy.__version__}")
    print(f"{'':24} median us  quartiles    / C++")
    baseline = statistics.median(times["C++ <<<>>>"])
    for name, samples in times.items():
        low, median, high = statistics.quantiles(samples)
        print(f"{name:24} {median:9.2f}  {low:.2f}-{high:.2f} {median / baseline:8.2f}")


if __name__ == "__main__":
    main()
