"""The sdist that stands on PyPI for wheels that are too big, and fetches them from an index.

NVIDIA's wheel-stub does the like. But it takes whatever hash the index states, gives a
free-threaded Python the ordinary wheel, and refuses a project that names no licence.
"""

import gzip
import hashlib
import io
import json
import tarfile
from collections.abc import Sequence
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name

from cuwheel._build.packing import source_date
from cuwheel._wheelfile.wheel import open_wheel

_BUILD_SYSTEM = b"""\
[build-system]
requires = ["packaging>=22"]
build-backend = "fetch_wheel"
backend-path = ["."]
"""


def write_stub(sdist: Path, wheels: Sequence[Path], index: str, folder: Path) -> Path:
    """Write the stub for a release's files into a folder, under the real sdist's name."""
    top = sdist.name.removesuffix(".tar.gz")
    with tarfile.open(sdist) as archive:
        files = {"PKG-INFO": _read(archive, f"{top}/PKG-INFO")}
        metadata = BytesHeaderParser().parsebytes(files["PKG-INFO"])
        for name in metadata.get_all("License-File", []):  # PyPI looks for each.
            files[name] = _read(archive, f"{top}/{name}")
    hashes = {}
    for wheel in wheels:
        with wheel.open("rb") as stream:
            hashes[wheel.name] = hashlib.file_digest(stream, "sha256").hexdigest()
        with open_wheel(wheel) as opened:
            text = opened.archive.read_text(f"{opened.dist_info}/METADATA")
        files[f"metadata/{wheel.name}"] = text.encode()
    page = f"{index.rstrip('/')}/{canonicalize_name(metadata['Name'])}/"
    facts = {"page": page, "sdist": sdist.name, "wheels": hashes}
    files["wheels.json"] = json.dumps(facts, indent=2).encode()
    files["fetch_wheel.py"] = Path(__file__).with_name("fetch_wheel.py").read_bytes()
    files["pyproject.toml"] = _BUILD_SYSTEM

    folder.mkdir(parents=True, exist_ok=True)
    stub = folder / sdist.name
    date = source_date() or 0
    with (
        gzip.GzipFile(stub, "wb", mtime=date) as packed,
        tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as archive,
    ):
        for name, content in sorted(files.items()):
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size = len(content)
            member.mtime = date
            archive.addfile(member, io.BytesIO(content))
    return stub


def _read(archive: tarfile.TarFile, name: str) -> bytes:
    stream = archive.extractfile(name)
    assert stream is not None
    return stream.read()
