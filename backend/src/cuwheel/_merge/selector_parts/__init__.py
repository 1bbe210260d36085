"""The code of a selector. ``selector.py`` joins these files, and wraps them in one function.

It runs at every import of somebody else's package, on Python 3.9 or newer. So it loads as few
modules as it can, and its annotations quote every type that is not built in.
Since the files become one, they share their top-level names, and only imports may stand before a
file's first ``def``. Start at ``activation.py``.
"""

from collections.abc import Callable as Callable
from types import ModuleType as ModuleType
from typing import Any

Facts = dict[str, Any]
"""What is known of one distribution, or of its selector. ``relatives.py`` explains both."""
