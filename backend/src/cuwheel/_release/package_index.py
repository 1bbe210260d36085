"""Find wheels on the indexes that pip is set to use, and take single files out of them."""

import ast
import hashlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from zipfile import BadZipFile, ZipFile

import remotezip
import requests
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version
from unearth import Link, PackageFinder
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import PyPIClient

from cuwheel._core.console import say
from cuwheel._release.wheel_parts import extract_checked
from cuwheel.errors import ToolchainError

_SECTIONS = ("global", "install", ":env:")  # Each overrides those before it.
_TRY_AGAIN = "check pip's index settings and the network, then run the command again"


class IndexWheel(NamedTuple):
    """One wheel that an index offers."""

    version: Version
    tags: frozenset[Tag]
    link: Link


class PackageIndex:
    """The user's indexes and ``find-links``, as pip's configuration gives them."""

    def __init__(self) -> None:
        self._settings = settings = _pip_settings()
        urls = [settings.get("index-url", ""), *settings.get("extra-index-url", "").split()]
        is_off = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
        self._urls = [] if is_off else [urls[0] or "https://pypi.org/simple/", *urls[1:]]
        self._timeout = float(settings.get("timeout") or settings.get("default-timeout") or 60)

    def wheels_of(self, name: str, machine: str) -> list[IndexWheel]:
        """List a project's Linux wheels for a machine, without the yanked ones."""
        settings = self._settings
        client = PyPIClient(
            trusted_hosts=settings.get("trusted-host", "").split(),
            verify=settings.get("cert") or True,
            cert=settings.get("client-cert"),
            timeout=self._timeout,
            proxy=settings.get("proxy") or None,
        )
        client.auth = MultiDomainBasicAuth(index_urls=self._urls, prompting=False)
        finder = PackageFinder(session=client, ignore_compatibility=True)  # type: ignore[arg-type]
        finder.sources.clear()  # With none given, it would take PyPI.
        for url in self._urls:
            finder.add_index_url(url)
        for place in settings.get("find-links", "").split():
            if "://" in place or os.path.exists(place):
                finder.add_find_links(place)
        # It would warn of each index that lacks the project, which pip passes over too.
        logging.getLogger("unearth").setLevel(logging.ERROR)
        try:
            with client:
                links = [each.link for each in finder.find_all_packages(name)]
        except Exception as error:  # Its HTTP library, and so these classes, differ by version.
            raise ToolchainError(f"cannot ask the index for {name}: {error}", _TRY_AGAIN) from None
        return [each for each in map(_as_wheel, links) if each and _is_for(each, machine)]

    def extract(self, wheel: IndexWheel, is_wanted: Callable[[str], bool], folder: Path) -> None:
        """Write some of a wheel's files into a folder, each checked against the wheel's RECORD."""
        link = wheel.link
        try:
            if link.is_file:
                with ZipFile(link.file_path) as archive:
                    return extract_checked(archive, is_wanted, folder)
            with self._session(link) as session:
                try:
                    with self._in_ranges(link, session) as archive:
                        return extract_checked(archive, is_wanted, folder)
                except remotezip.RemoteZipError:
                    say(f"cuwheel: the index serves no parts of files; downloading {link.filename}")
                with self._whole(link, session, folder.parent) as archive:
                    return extract_checked(archive, is_wanted, folder)
        except Exception as error:  # A broken stream shows as urllib3's, zlib's or zipfile's own.
            raise ToolchainError(f"cannot read {link.redacted}: {error}", _TRY_AGAIN) from None

    def _session(self, link: Link) -> requests.Session:
        session, settings = requests.Session(), self._settings
        address = urlsplit(link.url)
        is_trusted = {address.netloc, address.hostname} & {
            *settings.get("trusted-host", "").split()
        }
        session.verify = False if is_trusted else settings.get("cert") or True
        session.cert = settings.get("client-cert")
        if proxy := settings.get("proxy"):
            session.proxies = {"http": proxy, "https": proxy}
        # A range counts the file's own bytes.
        session.headers["Accept-Encoding"] = "identity"
        for index in map(urlsplit, self._urls):
            if index.username and (index.hostname, index.port) == (address.hostname, address.port):
                session.auth = unquote(index.username), unquote(index.password or "")
        return session

    def _in_ranges(self, link: Link, session: requests.Session) -> ZipFile:
        # PyPI refuses a range that counts from the end.
        archive: ZipFile = remotezip.RemoteZip(
            link.url_without_fragment,
            session=session,
            support_suffix_range=False,
            allow_redirects=True,
            timeout=self._timeout,
            verify=session.verify,
        )
        return archive

    @contextmanager
    def _whole(self, link: Link, session: requests.Session, scratch: Path) -> Iterator[ZipFile]:
        url = link.url_without_fragment
        with (
            tempfile.TemporaryFile(dir=scratch) as file,
            session.get(url, stream=True, timeout=self._timeout, verify=session.verify) as response,
        ):
            response.raise_for_status()
            shutil.copyfileobj(response.raw, file)
            for algorithm, digests in (link.hash_option or {}).items():
                file.seek(0)
                if hashlib.file_digest(file, algorithm).hexdigest() not in digests:
                    raise BadZipFile(f"its {algorithm} is not the one that the index states")
            with ZipFile(file) as archive:
                yield archive


def _pip_settings() -> dict[str, str]:
    command = [sys.executable, "-P", "-m", "pip", "config", "list"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise ToolchainError(f"pip cannot read its settings: {result.stdout}{result.stderr}")
    listed = dict(line.split("=", 1) for line in result.stdout.splitlines() if "=" in line)
    return {
        key.removeprefix(f"{section}."): ast.literal_eval(value)
        for section in _SECTIONS
        for key, value in listed.items()
        if key.startswith(f"{section}.")
    }


def _as_wheel(link: Link) -> IndexWheel | None:
    try:
        _, version, _, tags = parse_wheel_filename(link.filename)
    except InvalidWheelFilename:
        return None
    return IndexWheel(version, tags, link)


def _is_for(wheel: IndexWheel, machine: str) -> bool:
    platforms = (tag.platform for tag in wheel.tags)
    return any(each == "any" or ("linux" in each and each.endswith(machine)) for each in platforms)
