"""How to tell that PyTorch must see a call. Nothing here imports PyTorch."""

import itertools
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

BY_KEY: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()
_serial_numbers = itertools.count()


class Hooks(NamedTuple):
    """What pytorch.c asks of PyTorch in each call. No public function answers as quickly."""

    flags: tuple[tuple[dict[str, Any], str, object], ...]
    """A module's variables, the name of one, and its value while nothing watches."""
    probes: tuple[Callable[[], object], ...]
    """Each is true while something watches."""
    raise_versions: Callable[[Sequence[Any]], object]


def hooks() -> Hooks:
    """Return the hooks. If a release lacks one, calls take the dispatcher: slow, but right."""
    torch = sys.modules["torch"]
    if torch.__version__ < "2.5":  # It has too little of torch.library to be told anything.
        return Hooks((), (), len)
    from . import _torch_private as private

    return Hooks(private.watch_flags(), private.watch_probes(), private.version_raiser())


def is_stand_in(kind: Any) -> bool:
    """Return whether only the dispatcher can tell the values of this type of PyTorch's."""
    torch = sys.modules["torch"]
    if issubclass(kind, torch.Tensor):
        return bool(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__)
    return issubclass(kind, torch.SymInt | torch.SymFloat | torch.SymBool)


def is_tracing(values: Iterable[object] = ()) -> bool:
    """Return whether PyTorch is making a graph, or one of the values has none of its own.

    Other dispatch modes only watch, and one that checkpoints would leave a repeated write out.
    """
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    has_proxies = proxies is not None and proxies.get_proxy_mode() is not None
    return has_proxies or torch.jit.is_tracing() or any(is_stand_in(type(each)) for each in values)


def _compiler_test() -> Callable[[], bool] | None:
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    return getattr(compiler, "is_dynamo_compiling", None)


def _is_compiling_once_imported() -> bool:
    test = _compiler_test()
    return test is not None and test()


is_compiling = _compiler_test() or _is_compiling_once_imported
"""Tells whether ``torch.compile`` is reading the code, which it cannot follow into C."""


def new_key(owner: object) -> str:
    """Put an object in ``BY_KEY``: ``torch.compile`` hands only constants to code that it runs."""
    key = str(next(_serial_numbers))
    BY_KEY[key] = owner
    return key
