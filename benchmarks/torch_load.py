"""How long until a new at::Tensor function can be called: cuwheel.load against load_inline.

Every measurement is a new process with an empty cache, timed after its imports. load_inline needs
a CUDA build of PyTorch, but no GPU. With no_implicit_headers, it gets the least that compiles.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from kernel_load import print_table

BODY = """
__global__ void add_kernel(const float* x, const float* y, float* z, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) z[i] = x[i] + y[i];
}

at::Tensor add(const at::Tensor& x, const at::Tensor& y) {
    at::Tensor z = at::empty_like(x);
    add_kernel<<<(x.numel() + 255) / 256, 256>>>(
        x.data_ptr<float>(), y.data_ptr<float>(), z.data_ptr<float>(), x.numel());
    return z;
}
"""
DECLARATION = "at::Tensor add(const at::Tensor& x, const at::Tensor& y);"
LEAST = "#include <ATen/core/Tensor.h>\n#include <ATen/ops/empty_like.h>\n"
LEAST_BINDING = f"#include <torch/csrc/utils/pybind.h>\n{DECLARATION}"

SCRIPT = """
import os, time, torch, cuwheel
from torch.utils.cpp_extension import load_inline
source, has_gpu = open("add.cu").read(), torch.cuda.is_available()
x = torch.ones(1000, device="cuda") if has_gpu else None
archs = os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "9.0")
inline = dict(name="k", cuda_sources=source, functions=["add"], build_directory=".")
start = time.perf_counter()
module = {call}
seconds = time.perf_counter() - start
assert module.add(x, x).sum().item() == 2000 if has_gpu else module.add
print(seconds)
"""


class Contender(NamedTuple):
    includes: str
    call: str


OURS = "cuwheel.load"
CONTENDERS = {
    "load_inline": Contender("", f"load_inline(cpp_sources={DECLARATION!r}, **inline)"),
    "load_inline, no_implicit_headers": Contender(
        LEAST,
        # Its generated error handling needs torch/extension.h.
        f"load_inline(cpp_sources={LEAST_BINDING!r}, no_implicit_headers=True,"
        " with_pytorch_error_handling=False, **inline)",
    ),
    OURS: Contender(LEAST, "cuwheel.load('add.cu', archs=archs)"),
    f"{OURS}, with torch/extension.h": Contender(
        "#include <torch/extension.h>\n", "cuwheel.load('add.cu', archs=archs)"
    ),
}


def measure(name: str) -> dict[str, float]:
    contender = CONTENDERS[name]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "add.cu").write_text(contender.includes + BODY)

        def once() -> float:
            output = subprocess.check_output(
                [sys.executable, "-c", SCRIPT.format(call=contender.call)],
                cwd=folder,
                env=os.environ | {"CUWHEEL_CACHE_DIR": f"{folder}/cache"},
            )
            return float(output.split()[-1])

        return {name: once()} | ({f"{OURS}, cached": once()} if name == OURS else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    times: dict[str, list[float]] = {}
    # Each contender runs two compilers at once; three cores each keeps them apart.
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 3)) as pool:
        for result in pool.map(measure, [*CONTENDERS] * rounds):
            for name, seconds in result.items():
                times.setdefault(name, []).append(seconds)
    print_table(times, OURS)


if __name__ == "__main__":
    main()
