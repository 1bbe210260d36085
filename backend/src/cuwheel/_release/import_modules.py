"""``import_modules.py DISTRIBUTION MAJOR NAME...``, run as a script beside an installed wheel."""

import ctypes
import importlib
import importlib.metadata
import re
import sys


def main(distribution: str, major: str, *names: str) -> None:
    """Import the modules, and load the major's shared libraries, whose names are like libx.so."""
    libraries = {name for name in names if re.fullmatch(r"lib[^.]+\.so", name)}
    for name in names:
        if name not in libraries:
            try:
                importlib.import_module(name)
            except ImportError as error:
                if "needs a PyTorch with CUDA" not in str(error):
                    raise
                return print("cannot be tested:", error)
            print("imported", name)
    for name, module in list(sys.modules.items()):
        if any(f"{each}.".startswith(f"{name}.") for each in names):
            chosen = vars(module).get("__cuda_major__", int(major))
            if chosen != int(major):
                sys.exit(f"{name} chose its CUDA {chosen} build, not that for CUDA {major}")
    for file in importlib.metadata.files(distribution) or ():
        is_another_majors = any(re.fullmatch(rf"cu(?!{major}$)\d\d", part) for part in file.parts)
        if file.name in libraries and not is_another_majors:
            ctypes.CDLL(str(file.locate()))
            print("loaded", file)
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
