"""Fused functions against torch.compile, cupy.fuse and eager torch, in one process. Needs a GPU.

On large arrays, CUDA events time batches of calls, against a device-to-device copy of 1 GiB. On
small ones the host's clock does, in batches too short to fill the driver's queue. The contenders
take turns, each allocates its result, and each figure is a median.
"""

import math
import os
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial

import cupy
import cupyx.scipy.special
import torch
from torch.nn import functional

import cuwheel
from cuwheel import ops

LARGE, SMALL, BIAS = 2**27, 1024, 4096
Calls = Mapping[str, Callable[[], object]]


def cupy_gelu(x):
    return (0.5 * x * (1 + cupyx.scipy.special.erf(x * math.sqrt(0.5)))).astype(x.dtype)


# Each function for cuwheel, for torch and for CuPy.
FUNCTIONS = {
    "sigmoid(relu(x*y+z)*0.5)": (
        lambda x, y, z: ops.sigmoid(ops.relu(x * y + z) * 0.5),
        lambda x, y, z: torch.sigmoid(torch.relu(x * y + z) * 0.5),
        lambda x, y, z: 1 / (1 + cupy.exp(-(cupy.maximum(x * y + z, 0) * 0.5))),
    ),
    "SwiGLU": (
        lambda a, b: a * ops.sigmoid(a) * b,
        lambda a, b: a * torch.sigmoid(a) * b,
        lambda a, b: a / (1 + cupy.exp(-a)) * b,
    ),
    "bias + GELU": (
        lambda x, bias: ops.gelu(x + bias),
        lambda x, bias: functional.gelu(x + bias),
        lambda x, bias: cupy_gelu(x + bias),
    ),
}


def inputs_for(name: str, size: int, dtype: torch.dtype) -> list[torch.Tensor]:
    shapes = [(size,)] * FUNCTIONS[name][0].__code__.co_argcount
    if "bias" in name:
        width = min(BIAS, size // 4)
        shapes = [(size // width, width), (width,)]
    return [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]


def contenders(name: str, tensors: list[torch.Tensor]) -> Calls:
    own, eager, for_cupy = FUNCTIONS[name]
    arrays = list(map(cupy.from_dlpack, tensors))
    torch.compiler.reset()
    calls = {
        "cuwheel": partial(cuwheel.fuse(own), *tensors),
        "cuwheel, CuPy": partial(cuwheel.fuse(own), *arrays),
        "torch.compile": partial(torch.compile(eager, dynamic=False), *tensors),
        "cupy.fuse": partial(cupy.fuse(kernel_name="fused")(for_cupy), *arrays),
        "eager": partial(eager, *tensors),
    }
    expected = eager(*(each.float() for each in tensors))
    for contender, call in calls.items():
        found = torch.from_dlpack(call())
        if contender.startswith("cuwheel"):
            torch.testing.assert_close(found, expected.to(found.dtype))
        else:  # Some round to float16 between steps.
            torch.testing.assert_close(found.float(), expected, rtol=0.02, atol=0.02)
    return calls


def on_device(call: Callable[[], object], count: int = 10) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(count):  # With this head start, the GPU never waits for a slow host.
        call()
    start.record()
    for _ in range(count):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / count / 1e3


def on_host(call: Callable[[], object], count: int = 100) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def medians(calls: Calls, timer: Callable[..., float], rounds: int) -> dict[str, float]:
    samples = [[timer(call) for call in calls.values()] for _ in range(rounds)]
    return dict(zip(calls, map(statistics.median, zip(*samples, strict=True)), strict=True))


def training_steps(tensors: list[torch.Tensor]) -> Calls:
    """SwiGLU's forward and backward, for each contender."""
    own, eager, _ = FUNCTIONS["SwiGLU"]
    given = torch.randn_like(tensors[0])
    leaves = [each.requires_grad_() for each in tensors]
    torch.compiler.reset()
    functions = {
        "cuwheel": cuwheel.fuse(own),
        "torch.compile": torch.compile(eager),
        "eager": eager,
    }
    calls = {
        name: lambda function=function: torch.autograd.grad(function(*leaves), leaves, given)
        for name, function in functions.items()
    }
    torch.testing.assert_close(calls["cuwheel"](), calls["torch.compile"]())
    return calls


def main() -> None:
    # Or a pool of compilers starts in the background, and takes the host's time from all.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, CuPy {cupy.__version__}")
    cases = [(name, dtype) for name in FUNCTIONS for dtype in (torch.float32, torch.float16)]
    source = torch.randn(2**28, device="cuda")
    copy = partial(torch.empty_like(source).copy_, source)
    print("\n2^27 elements, ms a call")
    for name, dtype in cases:
        tensors = inputs_for(name, LARGE, dtype)
        times = medians({**contenders(name, tensors), "copy": copy}, on_device, 15)
        copy_rate = 2 * source.nbytes / times.pop("copy")
        rate = (sum(each.nbytes for each in tensors) + tensors[0].nbytes) / times["cuwheel"]
        print(f"{name}, {dtype}:", "; ".join(f"{k} {v * 1e3:.4f}" for k, v in times.items()))
        print(
            f"    {rate / copy_rate:.1%} of the copy's {copy_rate / 1e9:.0f} GB/s;"
            f" {times['cuwheel'] / times['torch.compile']:.3f} of torch.compile's time"
        )
    print("\n1,024 elements, us a call")
    for name, dtype in cases:
        times = medians(contenders(name, inputs_for(name, SMALL, dtype)), on_host, 200)
        print(f"{name}, {dtype}:", "; ".join(f"{k} {v * 1e6:.2f}" for k, v in times.items()))
        print(
            f"    {times['cupy.fuse'] / times['cuwheel']:.2f} times as fast as cupy.fuse"
            f" ({times['cupy.fuse'] / times['cuwheel, CuPy']:.2f} on CuPy arrays);"
            f" {times['torch.compile'] / times['cuwheel']:.1f} times as fast as torch.compile"
        )
    for size, timer, unit, scale in [(LARGE, on_device, "ms", 1e3), (SMALL, on_host, "us", 1e6)]:
        print(f"\nSwiGLU's forward and backward on {size:,} elements, {unit}")
        for dtype in (torch.float32, torch.bfloat16):
            times = medians(training_steps(inputs_for("SwiGLU", size, dtype)), timer, 15)
            print(f"{dtype}:", "; ".join(f"{k} {v * scale:.3f}" for k, v in times.items()))
            print(f"    {times['cuwheel'] / times['torch.compile']:.3f} of torch.compile's time")


if __name__ == "__main__":
    main()
