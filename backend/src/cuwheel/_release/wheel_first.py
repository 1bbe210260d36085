"""Copied into a test's environment, where it keeps a source tree from standing in for the wheel."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder


def install(names: list[str]) -> None:
    """Find these top-level names in this file's folder, whatever comes first on ``sys.path``."""

    class WheelFirst:
        @staticmethod
        def find_spec(name: str, *_: object) -> ModuleSpec | None:
            if name not in names:
                return None
            return PathFinder.find_spec(name, [os.path.dirname(__file__)])

    sys.meta_path.insert(0, WheelFirst)  # type: ignore[arg-type,unused-ignore]
