"""Install programs from conda-forge: ``conda_programs.py FOLDER PROGRAM=SPEC...``.

Only the named programs are linked into ``FOLDER/bin``, so that no other shadows the machine's own.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(folder: Path, specs: dict[str, str]) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], list(specs.values()), virtual_packages=machine)
    await rattler.install(records, folder / "conda", show_progress=False)
    (folder / "bin").mkdir(exist_ok=True)
    for program in specs:
        (folder / "bin" / program).unlink(missing_ok=True)
        (folder / "bin" / program).symlink_to(f"../conda/bin/{program}")


if __name__ == "__main__":
    wanted = dict(argument.split("=", 1) for argument in sys.argv[2:])
    asyncio.run(install(Path(sys.argv[1]).absolute(), wanted))
    os._exit(0)  # rattler's threads sometimes crash while the interpreter shuts down.
