"""Find the parameters of what is callable but no Python function: modules, ufuncs and built-ins."""

import functools
import inspect
import itertools
import sys
from collections.abc import Callable
from typing import Any

from cuwheel._kernels.fusion import torch_functions
from cuwheel._kernels.fusion.attributes import tensor_error


def plain_function(name: str, body: Any) -> tuple[str, Callable[..., object]]:
    """Return a name for ``body``, and a function that does the same and has a signature."""
    if isinstance(body, functools.partial):
        return name, functools.partial(
            plain_function(name, body.func)[1], *body.args, **body.keywords
        )
    if _is_a(body, "torch.nn", "Module"):
        name = type(body).__name__
        for own, _ in itertools.chain(body.named_parameters(), body.named_buffers()):
            raise tensor_error(name, own)
        return name, _with_signature_of(body.forward, body)
    if _is_a(body, "numpy", "ufunc"):
        return name, (lambda x: body(x)) if body.nin == 1 else (lambda x1, x2: body(x1, x2))
    in_torch = torch_functions.name_in_torch(body) if inspect.isbuiltin(body) else None
    if in_torch in torch_functions.FORMULAS:
        traced = functools.partial(torch_functions.trace, in_torch)
        return in_torch, _with_signature_of(torch_functions.FORMULAS[in_torch], traced)
    return name, body


def _is_a(given: object, module: str, name: str) -> bool:
    """Whether it is of a library's class. It cannot be, unless that library is imported."""
    return isinstance(given, getattr(sys.modules.get(module), name, ()))


def _with_signature_of(model: Any, function: Callable[..., object]) -> Callable[..., object]:
    return functools.wraps(model)(lambda *arguments, **keywords: function(*arguments, **keywords))
