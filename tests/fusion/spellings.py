"""Expressions as people write them for torch and NumPy, and their comparison with eager results."""

import math

import numpy as np

from cuwheel._kernels.fusion.backward import derive
from fusion.gradients import arguments_of, gradients_of, launch

FINITE = [0.0, 1, -1, 0.5, -0.5, 0.25, 2.5, -1.75, 3, -3, 6, 21, -30, 800]
REALS = [*FINITE, -0.0, math.inf, -math.inf, math.nan]
INTEGERS = [0, 1, -1, 2, 3, -7, 6]
BATCH = 14  # With a gradient and a flag for each result, the backward still fits a kernel.


def grid(*dtypes, reals=REALS):
    """Return every pair of sample values, in these dtypes."""
    values = [reals if "float" in each else INTEGERS for each in dtypes]
    pairs = zip(np.meshgrid(*values), dtypes, strict=True)
    return [each.ravel().astype(dtype) for each, dtype in pairs]


def compiled(expression, **names):
    return eval(f"lambda x, y: {expression}", {"inf": math.inf, **names})


def batches(functions):
    """Yield names, and one function of (x, y) that returns all of their results."""
    names = list(functions)
    for start in range(0, len(names), BATCH):
        batch = names[start : start + BATCH]
        yield batch, _together([functions[name] for name in batch])


def _together(functions):
    return lambda _x, _y: [each(_x, _y) for each in functions]


def differences(name, found, expected, tolerance=None):
    """Return a list with a line on how they differ, or an empty one."""
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return [f"{name}: {found.dtype}{found.shape}, not {expected.dtype}{expected.shape}"]
    tolerance = tolerance or {"float16": 4e-3, "float32": 1e-5}.get(found.dtype.name, 1e-9)
    wrong = ~np.isclose(found, expected, tolerance, tolerance / 10, equal_nan=True)
    if not wrong.any():
        return []
    return [f"{name} at {np.flatnonzero(wrong)[:4]}: {found[wrong][:4]}, not {expected[wrong][:4]}"]


def wrong_values(machine, functions, arrays, eager):
    """``eager(function)`` gives the expected result as a NumPy array."""
    names, fused = zip(*batches(functions), strict=True)
    results = machine.map(lambda each: launch(machine, each, arrays), fused)
    lines = []
    for batch, batch_results in zip(names, results, strict=True):
        for name, found in zip(batch, batch_results, strict=True):
            lines += differences(name, found.get(), eager(functions[name]))
    return lines


def wrong_gradients(machine, functions):
    """Compare with autograd in float64, wherever the result and its gradient are finite."""
    import torch

    arrays = grid("float64", "float64", reals=FINITE)
    seed = np.resize([2.0, -0.5, 1], arrays[0].shape)

    def start(names, function):
        backward = derive(machine.fuse(function).graph, arguments_of(arrays), [0, 1])
        assert not backward.obstacles
        fetches = dict.fromkeys(names)
        for index in np.flatnonzero(backward.differentiable):
            seeds = [seed if each == index else None for each in range(len(names))]
            fetches[names[index]] = gradients_of(machine, backward, arrays, seeds)
        return fetches.items()

    lines = []
    for fetches in machine.map(start, *zip(*batches(functions), strict=True)):
        for name, fetch in fetches:
            leaves = [torch.tensor(each, requires_grad=True) for each in arrays]
            result = functions[name](*leaves)
            assert result.requires_grad or not fetch, name
            if not result.requires_grad:
                continue
            result.backward(torch.tensor(seed).to(result.dtype))
            for position, leaf in enumerate(leaves):
                expected = np.zeros_like(seed) if leaf.grad is None else leaf.grad.numpy(force=True)
                found = (fetch() if fetch else {}).get(position, np.zeros_like(seed))
                known = np.isfinite(expected) & result.isfinite().numpy()
                compared = (np.where(known, each, 0) for each in (found, expected))
                lines += differences(f"d{'xy'[position]} of {name}", *compared, 1e-6)
    return lines
