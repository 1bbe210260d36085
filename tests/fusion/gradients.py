"""Run a derived backward on a machine, with NumPy in the place of autograd."""

import numpy as np

from cuwheel._kernels.fusion.promotion import Argument
from fusion.reference import dtype_of


def arguments_of(values):
    return [Argument(dtype_of(each), isinstance(each, np.ndarray)) for each in values]


def launch(machine, function, values):
    placed = (machine.array(each) if isinstance(each, np.ndarray) else each for each in values)
    results = machine.fuse(function)(*placed)
    return results if isinstance(results, tuple) else (results,)


def gradients_of(machine, backward, values, seeds):
    """Launch, and return a function that fetches each argument's gradient by its position.

    The host compiles all that was launched before a fetch in one go. A seed may be None.
    """
    some = next(each for each in seeds if each is not None)
    inputs = {
        "argument": values,
        "gradient": [np.zeros_like(some) if each is None else each for each in seeds],
        "present": [each is not None for each in seeds],
    }
    results = launch(machine, backward.graph, [inputs[kind][i] for kind, i in backward.sources])

    @np.errstate(invalid="ignore")
    def fetch():
        found = {}
        for term in backward.terms:
            if not any(inputs["present"][output] for output in term.outputs):
                continue
            part = results[term.result].get()
            part = part.sum(tuple(range(part.ndim - values[term.argument].ndim)))
            found[term.argument] = found.get(term.argument, 0) + part
        return found

    return fetch
