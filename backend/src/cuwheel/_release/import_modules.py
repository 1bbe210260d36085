"""``import_modules.py DISTRIBUTION MAJOR MODULE...``, run as a script beside an installed wheel."""

import ctypes
import importlib
import importlib.metadata
import re
import sys
from pathlib import Path


def main(distribution: str, major: str, *modules: str) -> None:
    """Import the modules, and load the shared libraries that lie in the major's packages."""
    for name in modules:
        importlib.import_module(name)
        print("imported", name)
    for name, module in list(sys.modules.items()):
        chosen = vars(module).get("__cuda_major__") if hasattr(module, "__dict__") else None
        if chosen not in (None, int(major)) and any(
            f"{m}.".startswith(f"{name}.") for m in modules
        ):
            sys.exit(f"{name} chose its CUDA {chosen} build, not that for CUDA {major}")
    for file in importlib.metadata.files(distribution) or ():
        others = [part for part in file.parts if re.fullmatch(rf"cu(?!{major}$)\d\d", part)]
        if re.fullmatch(r"lib[^.]*\.so", file.name) and not others:
            ctypes.CDLL(str(Path(file.locate())))
            print("loaded", file)


if __name__ == "__main__":
    main(*sys.argv[1:])
