"""The Python that built code carries with it, and runs without cuwheel.

The files are copied side by side, so they import each other by relative names, and nothing else of
cuwheel. Four of them are the one layer through which anything becomes an operator of PyTorch's:

- ``_torch_private`` has every private name of PyTorch's.
- ``_torch_hooks`` tells whether PyTorch must see a call.
- ``_torch_library`` defines operators.
- ``_torch_guards`` keeps ``torch.compile`` from getting an operator wrong.

On it stand ``_torch_kernels`` for handles, ``_torch_host`` for host functions, ``_torch_exports``
for exports, whose operators C++ defines, and ``fusion/runtime`` for fused functions.
"""

from pathlib import Path

_GUARDS = ("_torch_private.py", "_torch_guards.py")

FOR_KERNELS = (
    *_GUARDS,
    "_torch_hooks.py",
    "_torch_library.py",
    "_torch_kernels.py",
    "_arrays.py",
    "_launcher.pyi",
    "_runtime.py",
    "_variables.py",
)
FOR_HOST_FUNCTIONS = (*_GUARDS, "_torch_library.py")
"""What ``_torch_host.py`` imports. Each file stands after those that it needs."""
FOR_EXPORTS = _GUARDS


def text_of(name: str) -> str:
    """Return the text of one of this folder's files."""
    return Path(__file__).with_name(name).read_text("utf-8")
