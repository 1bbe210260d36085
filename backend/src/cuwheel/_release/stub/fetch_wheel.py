"""A build backend that builds nothing. It downloads this project's wheel, which PyPI cannot hold.

``wheels.json`` names the index's page, and has the hash of each wheel. cuwheel wrote both files.
"""

from __future__ import annotations

import hashlib
import json
import os
import time
from html.parser import HTMLParser
from http.client import HTTPException
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit
from urllib.request import Request, urlopen

from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

_HERE = Path(__file__).parent
_FACTS = json.loads((_HERE / "wheels.json").read_bytes())
_PAGE = os.environ.get("CUWHEEL_STUB_PAGE") or _FACTS["page"]
_TRIES = 3
_TIMEOUT_SECONDS = 60


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: object = None
) -> str:
    """Write the wheel's metadata, so that a resolver need not download it."""
    wheel = _best_wheel() or min(_FACTS["wheels"])
    name_and_version = "-".join(wheel.split("-")[:2])
    folder = Path(metadata_directory, f"{name_and_version}.dist-info")
    folder.mkdir()
    (folder / "METADATA").write_bytes((_HERE / "metadata" / wheel).read_bytes())
    return folder.name


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    """Download the wheel for this Python and machine, and check its hash."""
    wheel = _best_wheel()
    if wheel is None:
        listing = "".join(f"\n  {name}" for name in _FACTS["wheels"])
        raise SystemExit(
            f"error: none of these wheels is for this Python and machine:{listing}\n"
            f"To build from source, install {_FACTS['sdist']} from {_FACTS['page']}"
        )
    for attempt in range(1, _TRIES + 1):
        try:
            _download(wheel, Path(wheel_directory, wheel))
            break
        except (OSError, HTTPException) as error:
            Path(wheel_directory, wheel).unlink(missing_ok=True)
            if attempt == _TRIES:
                raise SystemExit(
                    f"error: {wheel} could not be fetched through {_FACTS['page']}: {error}\n"
                    "To use a mirror of that page, put its address into CUWHEEL_STUB_PAGE."
                ) from None
            time.sleep(attempt)
    return wheel


def _best_wheel() -> str | None:
    by_tag: dict[object, str] = {}
    for name in _FACTS["wheels"]:
        _, _, _, tags = parse_wheel_filename(name)
        by_tag.update(dict.fromkeys(tags, name))
    for tag in sys_tags():  # This Python's tags, the best first.
        if tag in by_tag:
            return by_tag[tag]
    return None


def _download(wheel: str, destination: Path) -> None:
    links = _Links()
    with urlopen(Request(_PAGE, headers={"Accept": "text/html"}), timeout=_TIMEOUT_SECONDS) as page:
        links.feed(page.read().decode(errors="replace"))
        base = page.geturl()
    if wheel not in links.by_name:
        raise OSError("the page does not list it")
    digest = hashlib.sha256()
    address = urldefrag(urljoin(base, links.by_name[wheel])).url
    try:
        source = urlopen(address, timeout=_TIMEOUT_SECONDS)
    except OSError as error:
        host = urlsplit(address).hostname
        raise OSError(f"the page lists it, but {host} does not serve it: {error}") from None
    with source, destination.open("wb") as file:
        while chunk := source.read(2**20):
            digest.update(chunk)
            file.write(chunk)
    if digest.hexdigest() != _FACTS["wheels"][wheel]:
        raise OSError("the file there does not have the hash that it was released with")


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.by_name: dict[str, str] = {}

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        address = dict(attrs).get("href")
        if tag == "a" and address:
            file_name = unquote(urlsplit(address).path.rpartition("/")[2])
            self.by_name[file_name] = address
