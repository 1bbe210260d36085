"""Write a package index that any static host can serve, as PEP 503 and PEP 658 describe it."""

import hashlib
import html
import os
import shutil
import tarfile
from collections.abc import Mapping, Sequence
from email.parser import BytesHeaderParser
from html.parser import HTMLParser
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from packaging.utils import parse_sdist_filename, parse_wheel_filename

from cuwheel._wheelfile.wheel import open_wheel
from cuwheel.errors import ProjectError, WheelError

_PAGE = "index.html"
_VERSION_TAG = '<meta name="pypi:repository-version" content="1.0">'

Link = dict[str, str]
"""The attributes of one ``<a>``."""


class _File(NamedTuple):
    path: Path
    project: str
    sha256: str
    metadata: bytes


def add_to_index(paths: Sequence[Path], folder: Path, files_url: str | None) -> list[Path]:
    """List wheels and sdists in the index in ``folder``, and return all that was written.

    With ``files_url`` the files will be there, and otherwise they are copied into the index.
    Nothing is written if any file is refused.
    """
    files = [_described(path) for path in paths]
    _refuse_other_page(folder / _PAGE)
    pages = {file.project: _links_in(folder / file.project / _PAGE) for file in files}
    for file in files:
        links = pages[file.project]
        earlier = links.get(file.path.name, {})
        if earlier:
            _refuse_other_hash(file, earlier)
        links[file.path.name] = earlier | _link_to(file, files_url)  # A yanked file stays so.

    written = []
    for file in files:
        place = file.path if files_url else folder / file.project / file.path.name
        if not (place.exists() and place.samefile(file.path)):
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file.path, _draft_of(place))
            _draft_of(place).replace(place)
        if place.suffix == ".whl":  # An installer looks for it at the wheel's own address.
            written.append(_write(place.with_name(f"{place.name}.metadata"), file.metadata))
    for project, links in pages.items():
        written.append(_write(folder / project / _PAGE, _page(f"Links for {project}", links)))
    projects = {}
    for page in folder.glob(f"*/{_PAGE}"):
        name = page.parent.name
        projects[name] = {"href": f"{quote(name)}/"}
    written.append(_write(folder / _PAGE, _page("Projects", projects)))
    return written


def _described(path: Path) -> _File:
    try:
        if path.suffix == ".whl":
            project = parse_wheel_filename(path.name)[0]
            with open_wheel(path) as wheel:
                member = wheel.archive.members[f"{wheel.dist_info}/METADATA"]
                metadata = b"".join(wheel.archive.chunks(member))
        else:
            project = parse_sdist_filename(path.name)[0]
            with tarfile.open(path) as archive:
                stream = archive.extractfile(f"{path.name.removesuffix('.tar.gz')}/PKG-INFO")
                metadata = stream.read() if stream else b""
    except (ValueError, KeyError, EOFError, tarfile.TarError) as error:
        raise WheelError(
            f"{path}: {error}", "give wheels and sdists, under their own names"
        ) from None
    with path.open("rb") as file:
        return _File(path, project, hashlib.file_digest(file, "sha256").hexdigest(), metadata)


def _link_to(file: _File, files_url: str | None) -> Link:
    start = f"{files_url.rstrip('/')}/" if files_url else ""
    link = {"href": f"{start}{quote(file.path.name)}#sha256={file.sha256}"}
    requires_python = BytesHeaderParser().parsebytes(file.metadata).get("Requires-Python")
    if requires_python:
        link["data-requires-python"] = requires_python.strip()
    if file.path.suffix == ".whl":
        digest = f"sha256={hashlib.sha256(file.metadata).hexdigest()}"
        link["data-core-metadata"] = digest
        link["data-dist-info-metadata"] = digest  # Its name before PEP 714.
    return link


def _refuse_other_hash(file: _File, earlier: Link) -> None:
    algorithm, _, listed = urlsplit(earlier["href"]).fragment.partition("=")
    if algorithm not in hashlib.algorithms_guaranteed:
        return
    with file.path.open("rb") as stream:
        if hashlib.file_digest(stream, algorithm).hexdigest() != listed.lower():
            raise ProjectError(
                f"the index lists {file.path.name} with another hash, which users' lock files hold",
                "give the new file a new version",
            )


def _refuse_other_page(page: Path) -> None:
    """Keep a site's own front page from being replaced by the list of projects."""
    if not page.exists():
        return
    links = _links_in(page)
    is_a_list = links and all((page.parent / name / _PAGE).exists() for name in links)
    if _VERSION_TAG.encode() not in page.read_bytes() and not is_a_list:
        raise ProjectError(
            f"{page} is not the page of a package index",
            "give -o a folder of its own, such as simple/",
        )


def _links_in(page: Path) -> dict[str, Link]:
    """Return a page's links, by the last part of their addresses."""
    parser = _Links()
    if page.exists():
        parser.feed(page.read_text("utf-8-sig", "replace"))
    return parser.links


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: dict[str, Link] = {}

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        link = {name: value or "" for name, value in attrs}
        if tag == "a" and link.get("href"):
            path = urlsplit(link["href"]).path.rstrip("/")
            self.links[unquote(path.rpartition("/")[2])] = link


def _page(title: str, links: Mapping[str, Link]) -> bytes:
    lines = ["<!DOCTYPE html>", "<html>", f'<head><meta charset="utf-8">{_VERSION_TAG}']
    lines += [f"<title>{html.escape(title)}</title></head>", "<body>"]
    for name, link in sorted(links.items()):
        attributes = " ".join(f'{key}="{html.escape(value)}"' for key, value in link.items())
        lines.append(f"<a {attributes}>{html.escape(name)}</a><br>")
    return "\n".join([*lines, "</body>", "</html>", ""]).encode()


def _draft_of(file: Path) -> Path:
    return file.with_name(f".{file.name}.{os.getpid()}")


def _write(file: Path, content: bytes) -> Path:
    """Write a file in one step, since a server may be reading it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    _draft_of(file).write_bytes(content)
    return _draft_of(file).replace(file)
