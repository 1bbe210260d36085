"""Find out whose a shared library is, and the text of its licence."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from cuwheel._scan.licences import licences_in
from cuwheel._toolchain.downloads import CONDA_LICENCES

_FOLDERS_UP = 3  # As from thing/lib/x86_64/libthing.so.


class Origin(NamedTuple):
    """Where a library comes from."""

    name: str
    """The name of its package, which also names the folder that gets the licences."""
    description: str
    licences: list[Path]


def origin_of(library: Path) -> Origin:
    """Ask conda's records, the system's package manager, and then the folders around the file."""
    stem = library.name.partition(".so")[0]
    return _in_conda(library) or _in_system(library) or Origin(stem, "", _nearby(library, stem))


def _in_conda(library: Path) -> Origin | None:
    for prefix in library.parents:
        for file in sorted(prefix.glob("conda-meta/*.json")):
            record = json.loads(file.read_bytes())
            if library.relative_to(prefix).as_posix() not in record.get("files", ()):
                continue
            name = record["name"]
            unpacked = Path(record.get("extracted_package_dir") or prefix, "info/licenses")
            texts = sorted((prefix / CONDA_LICENCES / name).rglob("*"))
            if not texts:
                texts = sorted(unpacked.rglob("*"))
            for path in record["files"]:
                if path.startswith("share/licenses/"):
                    texts.append(prefix / path)
            description = f"{name} {record['version']}, {record.get('license', 'no licence named')}"
            return Origin(name, description, [text for text in texts if text.is_file()])
    return None


def _in_system(library: Path) -> Origin | None:
    # Debian may list a file of /usr/lib under /lib, which is a link there.
    owners = _ask("dpkg-query", "--search", str(library), str(library).removeprefix("/usr"))
    if owners:
        name = owners[0].partition(":")[0]
        text = Path("/usr/share/doc", name, "copyright")
        return Origin(name, f"the system's {name}", [text] if text.is_file() else [])
    owners = _ask("rpm", "--query", "--queryformat=%{NAME}\\n", "--file", str(library))
    if owners and " " not in owners[0]:  # With a space, it is rpm saying that there is no owner.
        name = owners[0]
        texts = [Path(line) for line in _ask("rpm", "--query", "--licensefiles", name)]
        return Origin(name, f"the system's {name}", [each for each in texts if each.is_file()])
    return None


def _ask(program: str, *arguments: str) -> list[str]:
    if not shutil.which(program):
        return []
    done = subprocess.run([program, *arguments], capture_output=True, check=False)
    return done.stdout.decode(errors="replace").splitlines()


def _nearby(library: Path, stem: str) -> list[Path]:
    for folder in library.parents[:_FOLDERS_UP]:
        is_the_projects = (folder / "pyproject.toml").exists()
        if is_the_projects or folder in (Path.home(), folder.parent):
            break
        texts = licences_in(folder)
        for kind in ("licenses", "doc"):
            for name in (stem, stem.removeprefix("lib")):
                texts += licences_in(folder / "share" / kind / name)
        if texts:
            return texts
    return []
