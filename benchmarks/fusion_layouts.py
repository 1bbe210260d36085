"""Fused functions on transposed, broadcast and odd-sized arrays, against torch. Needs a GPU.

Each result has about 2^27 elements, and is checked before it is timed as in fusion_speed.py.
"""

import os
from collections.abc import Callable
from functools import partial

import torch

import cuwheel
from fusion_speed import LARGE, Calls, medians, on_device


def add(x, y):
    return x + y


def root(x):
    return x**0.5


def adam(p, g, m, v, rate, beta1, beta2, t):
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * g * g
    return p - rate * (m / (1 - beta1**t)) / ((v / (1 - beta2**t)) ** 0.5 + 1e-8), m, v


def new(*shape: int, dtype: torch.dtype = torch.float16) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="cuda").random_(1, 100)


def channels_last(n: int, c: int, h: int, w: int) -> torch.Tensor:
    return new(n, h, w, c).permute(0, 3, 1, 2)


def rows(length: int, dtype: torch.dtype = torch.float16) -> list[torch.Tensor]:
    return [new(LARGE // length, length, dtype=dtype), new(length, dtype=dtype)]


def transposed(m: int, n: int, dtype: torch.dtype = torch.float16) -> list[torch.Tensor]:
    return [new(m, n, dtype=dtype), new(n, m, dtype=dtype).T]


def adam_state() -> list[object]:
    return [*(new(LARGE, dtype=torch.bfloat16) for _ in range(4)), 0.5, 0.9, 0.999, 7]


IMAGES, SMALL_IMAGES, RGB = (160, 256, 56, 56), (1337, 2048, 7, 7), (891, 3, 224, 224)
# Each function, and what makes its arguments. They are float16 unless the name has a dtype.
CASES: dict[str, tuple[Callable[..., object], Callable[[], list]]] = {
    "x + y.T": (add, lambda: transposed(8192, 16384)),
    "NCHW + channels_last": (add, lambda: [new(*IMAGES), channels_last(*IMAGES)]),
    "channels_last + NCHW": (add, lambda: [channels_last(*IMAGES), new(*IMAGES)]),
    "(n, 3) + (3,)": (add, lambda: rows(3)),
    "RGB channels_last + bias": (add, lambda: [channels_last(*RGB), new(3, 1, 1)]),
    "(n, 2) + (n, 1)": (add, lambda: [new(LARGE // 2, 2), new(LARGE // 2, 1)]),
    "Adam, bfloat16": (adam, adam_state),
    "x ** 0.5": (root, lambda: [new(LARGE)]),
    "7x7 images + bias": (add, lambda: [new(*SMALL_IMAGES), new(2048, 1, 1)]),
    "rows of 197 + bias": (add, lambda: rows(197)),
    "rows of 50,257 + bias": (add, lambda: rows(50257)),
    "x + y.T, float32": (add, lambda: transposed(8192, 16384, torch.float32)),
    "x + y.T, odd sizes": (add, lambda: transposed(8191, 16387)),
    "7x7 NCHW + channels_last": (add, lambda: [new(*SMALL_IMAGES), channels_last(*SMALL_IMAGES)]),
    "RGB NCHW + channels_last": (add, lambda: [new(*RGB), channels_last(*RGB)]),
    "(n, 3) + (3,), uint8": (add, lambda: rows(3, torch.uint8)),
    "rows of 197 + bias, float32": (add, lambda: rows(197, torch.float32)),
    "x[1:] + y[:-1]": (add, lambda: [new(LARGE)[1:], new(LARGE)[:-1]]),
}


def contenders(function: Callable[..., object], arguments: list) -> Calls:
    torch.compiler.reset()
    calls = {
        "cuwheel": partial(cuwheel.fuse(function), *arguments),
        "torch.compile": partial(torch.compile(function, dynamic=False), *arguments),
        "eager": partial(function, *arguments),
    }
    expected = function(*(each.float() if torch.is_tensor(each) else each for each in arguments))
    for contender in ("cuwheel", "torch.compile"):
        tolerance = {"rtol": 1e-2, "atol": 1e-3} if function is adam else {"rtol": 1e-3, "atol": 0}
        torch.testing.assert_close(calls[contender](), expected, check_dtype=False, **tolerance)
    return calls


def main() -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; ms a call")
    for name, (function, arguments) in CASES.items():
        times = medians(contenders(function, arguments()), on_device, 9)
        print(
            f"{name}: {'; '.join(f'{k} {v * 1e3:.4f}' for k, v in times.items())};"
            f" {times['cuwheel'] / times['torch.compile']:.2f} of torch.compile's time"
        )


if __name__ == "__main__":
    main()
