"""Install conda-forge's Python for Windows, to run under Wine: ``windows_python.py FOLDER``."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(folder: Path) -> None:
    records = await rattler.solve(["conda-forge"], ["python=3.12"], platforms=["win-64", "noarch"])
    await rattler.install(records, folder, platform=rattler.Platform("win-64"), show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]).absolute()))
    os._exit(0)  # rattler's threads sometimes crash while the interpreter shuts down.
