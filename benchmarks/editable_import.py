"""Time what an editable install's check adds to `import mypkg`, and a rebuild after an edit."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
RUNS = 40
# NumPy comes first, since its own import would drown the difference.
TIMED_IMPORT = """
import numpy, time
start = time.perf_counter()
import mypkg
print(1000 * (time.perf_counter() - start))
"""


def install(folder: Path) -> tuple[Path, Path]:
    """Install a copy of mypkg in place, and return its root and the environment's Python."""
    root, python = folder / "mypkg", folder / "venv/bin/python"
    for name in ("src", "backend/src"):
        shutil.copytree(REPOSITORY / name, root / name)
    for name in ("pyproject.toml", "build_hooks.py", "README.md"):
        shutil.copy(REPOSITORY / name, root)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet"]
    subprocess.run([*pip, "-C", "archs=75", "--editable", root], check=True)
    return root, python


def import_milliseconds(python: Path, rebuild: str) -> float:
    variables = os.environ | {"CUWHEEL_REBUILD": rebuild}
    return float(subprocess.check_output([python, "-P", "-c", TIMED_IMPORT], env=variables))


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="editable-import-") as folder:
        root, python = install(Path(folder))
        time.sleep(2)  # Until then, the check reads the files that the install has just written.
        checked, plain = [], []
        for _ in range(RUNS):
            checked.append(import_milliseconds(python, "1"))
            plain.append(import_milliseconds(python, "0"))
        with_check, without = statistics.median(checked), statistics.median(plain)
        print(f"import: {with_check:.1f} ms, and {without:.1f} ms with no check")
        with (root / "src/mypkg/_cpp/runtime.cpp").open("a") as source:
            source.write(f"int edited_{time.time_ns()};\n")
        print(f"after an edit to one small .cpp: {import_milliseconds(python, '1'):.0f} ms")


if __name__ == "__main__":
    main()
