"""A release on one machine, against its slowest shard and the finish together.

The shards run in turn. Each has its own copy of the project, home folder and cache, as on a runner
of its own. They all see the same downloads, so no download is timed.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cuwheel._toolchain.toolkits_folder import toolkits_dir

PYPROJECT = """\
[build-system]
requires = ["cuwheel"]
build-backend = "cuwheel.backend"

[project]
name = "heavy"
version = "1.0"

[tool.cuwheel.shared-libraries."heavy.core"]
sources = ["csrc/*.cu"]
"""
SOURCE = """\
#include <cub/device/device_radix_sort.cuh>
extern "C" int sort{number}(void* space, size_t size, {key}* keys, {value}* values, int count) {{
  return cub::DeviceRadixSort::SortPairs(
      space, size, keys, keys + count, values, values + count, count + {number});
}}
"""
TYPES = ("int", "float", "double", "short", "long")


def write_project(root: Path, files: int) -> None:
    (root / "src/heavy").mkdir(parents=True)
    (root / "src/heavy/__init__.py").touch()
    (root / "csrc").mkdir()
    (root / "pyproject.toml").write_text(PYPROJECT)
    for number in range(files):
        key, value = TYPES[number % len(TYPES)], TYPES[number // len(TYPES) % len(TYPES)]
        text = SOURCE.format(number=number, key=key, value=value)
        (root / f"csrc/sort{number}.cu").write_text(text)


def timed_release(project: Path, home: Path, arguments: list[str]) -> float:
    """Release a copy of the project in a new home folder, and return the seconds."""
    shutil.copytree(project, home / "checkout")
    (home / "toolkits").symlink_to(toolkits_dir())
    variables = {
        **os.environ,
        "HOME": str(home),
        "CUWHEEL_CACHE_DIR": str(home / "cache"),
        "CUWHEEL_TOOLKITS_DIR": str(home / "toolkits"),
    }
    command = [sys.executable, "-m", "cuwheel", "release", *arguments]
    start = time.monotonic()
    done = subprocess.run(
        command, cwd=home / "checkout", env=variables, capture_output=True, text=True, check=False
    )
    if done.returncode or "warning: shard" in done.stderr:
        raise SystemExit(done.stderr)
    return time.monotonic() - start


def delivered(home: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in home.glob("checkout/dist/*")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=40)
    parser.add_argument("--shards", type=int, default=8)
    parser.add_argument("--cuda", default="12,13")
    parser.add_argument("--archs", default="80,90")
    args = parser.parse_args()
    common = ["--python", "3.12", "--cuda", args.cuda, "-C", f"archs={args.archs}"]
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        write_project(top / "warm-up", 1)
        timed_release(top / "warm-up", top / "downloads", common)
        project, shards = top / "project", str(top / "shards")
        write_project(project, args.files)
        whole = timed_release(project, top / "whole", common)
        shares = []
        for number in range(1, args.shards + 1):
            share = ["--shard", f"{number}/{args.shards}", "-o", shards]
            shares.append(timed_release(project, top / f"shard{number}", [*common, *share]))
        finish = timed_release(project, top / "finish", [*common, "--shards", shards])
        if delivered(top / "finish") != delivered(top / "whole"):
            raise SystemExit("the shards gave other files than one machine")
    print(f"one machine {whole:7.1f} s")
    print(f"shards      {min(shares):7.1f} to {max(shares):.1f} s")
    print(f"finish      {finish:7.1f} s")
    print(f"ratio       1/{whole / (max(shares) + finish):.1f}")


if __name__ == "__main__":
    main()
