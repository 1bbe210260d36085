"""The code that writes bindings, as part of the cache key of what it writes."""

import importlib.util
import sys
from pathlib import Path

from cuwheel.errors import ToolchainError


def generator_code() -> dict[str, list[str]]:
    """List every Python file of cuwheel and of pyelftools, since a generator may import any."""
    return {
        "cuwheel": _python_files(Path(__file__).parents[1]),
        "pyelftools": _python_files(require_pyelftools()),
        "Python": [sys.executable],
    }


def _python_files(folder: Path) -> list[str]:
    return sorted(str(file) for file in folder.rglob("*.py"))


def require_pyelftools() -> Path:
    """Return the folder of the reader of debug information, or say how to install it."""
    spec = importlib.util.find_spec("elftools")
    if spec is None or spec.origin is None:
        raise ToolchainError("kernel modules need pyelftools", "install cuwheel[kernels]")
    return Path(spec.origin).parent
