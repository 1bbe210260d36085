"""Add the import hook to the editable wheel that setuptools has made."""

import re
import tempfile
from pathlib import Path

from cuwheel._editable.installed import rebuild, state
from cuwheel._wheelfile.output import Packed, Spool, write_wheel
from cuwheel._wheelfile.record import read_record
from cuwheel._wheelfile.zip_reader import Archive


def add_import_hook(wheel: Path, recipe: state.Recipe, watched: state.Watched) -> None:
    """Write the wheel again, with the hook's code, its state, and a ``.pth`` file to start it."""
    package = rebuild.PACKAGE_PREFIX + re.sub(r"\W", "_", wheel.name.partition("-")[0].lower())
    contents = {
        f"{package}.pth": f"import {package}.finder; {package}.finder.install()\n".encode(),
        f"{package}/{state.FILE_NAME}": state.dump_state(recipe, watched),
    }
    for source in Path(rebuild.__file__).parent.glob("*.py"):
        contents[f"{package}/{source.name}"] = source.read_bytes()
    with tempfile.TemporaryDirectory(prefix=".tmp-", dir=wheel.parent) as folder:
        base = wheel.rename(Path(folder, wheel.name))
        with base.open("rb") as stream:
            archive = Archive(base, stream)
            record = max(name for name in archive.members if name.endswith(".dist-info/RECORD"))
            rows = read_record(archive, record)
            spool = Spool(Path(folder), archive.members[record].modified)
            files = {name: spool.pack([content]) for name, content in contents.items()}
            for name, member in archive.members.items():
                if name != record:
                    files[name] = Packed(member, rows[name].hash, archive)
            write_wheel(wheel, files, record.partition("/")[0], spool)
