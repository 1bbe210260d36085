"""What a merged package's selector adds to an import: ``python benchmarks/selector_speed.py``."""

import os
import statistics
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from wheels.factory import make_inputs, merge

RUNS = 21
TIMED_IMPORT = """
import time
start = time.perf_counter()
import demo
print(1000 * (time.perf_counter() - start), getattr(demo, "__cuda_reason__", ""))
"""


def unpacked(wheel: Path | str, site: Path) -> Path:
    """Extract the wheel into `site`, and return that folder."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    return site


def time_import(site: Path, variables: dict[str, str]) -> tuple[float, str]:
    """Return the milliseconds that ``import demo`` takes, and the selector's reason."""
    # -S, so that no .pth file has loaded beforehand what the selector imports. site loads os.
    command = [sys.executable, "-SPc", f"import os\n{TIMED_IMPORT}"]
    environment = os.environ | variables | {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": ""}
    output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    milliseconds, _, reason = output.stdout.partition(" ")
    return float(milliseconds), reason.strip()


def main() -> None:
    """Print the time that the selector adds for each way in which it can choose."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        inputs = make_inputs(folder)
        plain = unpacked(inputs[0].partition("=")[2], folder / "plain")
        merged = unpacked(merge(folder, *inputs), folder / "merged")
        inputs = make_inputs(folder, headers=lambda major: [f"Requires-Dist: rmm-cu{major}"])
        searching = unpacked(merge(folder, *inputs), folder / "searching")
        for number in range(300):
            (searching / f"other{number}-1.0.dist-info").mkdir()
        cases = {
            "override": (merged, {"DEMO_CUDA_MAJOR": "12"}),
            "driver": (merged, {}),
            "search of 300 distributions, then driver": (searching, {}),
        }
        for label, (site, variables) in cases.items():
            added, reasons = [], []
            for _ in range(RUNS):
                with_selector, reason = time_import(site, variables)
                without_selector, _ = time_import(plain, {})
                added.append(with_selector - without_selector)
                reasons.append(reason)
            print(f"{label:<42}+{statistics.median(added):5.2f} ms  ({reasons[0]})")


if __name__ == "__main__":
    main()
