"""The code that writes bindings, as part of the cache key of what it writes."""

import importlib.util
import sys
from pathlib import Path

from cuwheel.errors import ToolchainError


def generator_code() -> dict[str, list[str]]:
    """List every Python file of cuwheel and of pyelftools, since a generator may import any."""
    packages = {"cuwheel": Path(__file__).parents[1], "pyelftools": require_pyelftools()}
    code = {name: sorted(map(str, folder.rglob("*.py"))) for name, folder in packages.items()}
    return code | {"Python": [sys.executable]}


def require_pyelftools() -> Path:
    """Return the folder of the reader of debug information, or say how to install it."""
    spec = importlib.util.find_spec("elftools")
    if spec is None or spec.origin is None:
        raise ToolchainError("kernel modules need pyelftools", "install cuwheel[kernels]")
    return Path(spec.origin).parent
