"""Use pip's own settings, constraints and connections. ``package_index.py`` runs this program.

pip has no public way to them, and a copy of its rules would be wrong in some corner, so this one
file uses its private modules. Importing those changes a process, so it gets one of its own.
Each line of its input is a request in JSON, which it answers with one line.
"""

# ruff: noqa: SLF001
import contextlib
import functools
import hashlib
import io
import json
import logging
import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from pip._internal.commands.install import InstallCommand
from pip._internal.index.collector import IndexContent, parse_links
from pip._internal.models.link import Link
from pip._internal.req.req_file import parse_requirements
from pip._vendor.urllib3.exceptions import ProtocolError, ReadTimeoutError

from cuwheel._console.credentials import split_user
from cuwheel._console.messages import say

_PAGE_TYPES = (
    "application/vnd.pypi.simple.v1+json",
    "application/vnd.pypi.simple.v1+html",
    "text/html",
)
_ACCEPT = {"Accept": f"{_PAGE_TYPES[0]}, {_PAGE_TYPES[1]}; q=0.1, {_PAGE_TYPES[2]}; q=0.01"}
_AS_STORED = {"Accept-Encoding": "identity"}  # A range counts the file's own bytes.
_FORBIDDEN = 403
_NOT_FOUND = 404
_SDISTS = (".tar.gz", ".zip")
# A page without files may be an empty project's. With a field for a user or a password, it is not.
_SIGN_IN = re.compile(rb"<input\b[^>]*\b(?:password|username|email)\b", re.I)


class Pip:
    """What ``pip install`` would start with."""

    def __init__(self) -> None:
        self._command = InstallCommand("install", summary="")
        self._options, _ = self._command.parse_args(["--no-input"])
        self._options.cache_dir = None
        for _, value in self._command.parser._get_ordered_configuration_items():
            _require_encoded_passwords(value.split())
        self._session = self._command._build_session(self._options)
        self._finder: Any = self._command._build_package_finder(self._options, self._session)
        # Reading these may change the indexes too.
        self._constraints = self._lines_of(self._options.constraints)
        self._build_constraints = self._lines_of(getattr(self._options, "build_constraints", []))
        _require_encoded_passwords([*self._finder.index_urls, *self._finder.find_links])

    def settings(self) -> dict[str, object]:
        """Return the options as they are written, the indexes in effect, and the constraints."""
        options: dict[str, str] = {}
        for name, value in self._command.parser._get_ordered_configuration_items():
            options.pop(name, None)  # Of two names for one option, the later wins.
            options[name] = value
        return {
            "options": options,
            "indexes": self._finder.index_urls,
            "find_links": self._finder.find_links,
            "trusted_hosts": list(self._finder.trusted_hosts),
            "constraints": self._constraints,
            "build_constraints": self._build_constraints,
        }

    def files(self, names: list[str]) -> list[dict[str, str]]:
        """List the files on each project's pages, without the yanked ones."""
        for index in self._finder.index_urls:
            # pip would skip such an index. The error does not quote it, since a password can be
            # hidden only in a proper URL.
            if "://" not in index and not index.startswith("file:") and not os.path.exists(index):
                raise OSError("one of pip's indexes is no folder, and does not start with https://")
        links: list[Link] = []
        for name in names:
            found = self._finder._link_collector.collect_sources(name, self._links_on)
            for source in (*found.find_links, *found.index_urls):
                if source is None:
                    continue
                if source.link and not self._session.is_secure_origin(source.link):
                    raise OSError(f"{source.link.url} is neither HTTPS nor a `trusted-host`")
                links += source.file_links()
                links += source.page_candidates()
        files = []
        for link in links:
            if not link.is_yanked:
                digest = f"{link.hash_name}={link.hash}" if link.hash else ""
                url = link.url_without_fragment
                files.append({"name": link.filename, "url": url, "digest": digest})
        return files

    def extract(self, url: str, digest: str, pattern: str, folder: str) -> None:
        """Write the files of a wheel that match, and start again if the download breaks off."""
        for retries_left in range(self._options.retries, -1, -1):
            try:
                return self._extract(Link(url), digest, re.compile(pattern), Path(folder))
            except (ProtocolError, ReadTimeoutError, EOFError):
                if not retries_left:
                    raise
        return None

    def _lines_of(self, files: list[str]) -> list[str]:
        lines = []
        for file in files:
            for line in parse_requirements(file, self._session, self._finder, self._options, True):
                lines.append(line.requirement)
        return lines

    def _links_on(self, page: Link) -> Iterator[Link]:
        """Yield a page's links, and raise if its index fails.

        pip itself would skip that index, and take what another one has under the same name.
        """
        if page.is_wheel or page.filename.endswith(_SDISTS):
            return
        if page.is_file:
            content = self._finder._link_collector.fetch_response(page)
            if content:
                yield from parse_links(content)
            return
        response = self._session.get(page.url_without_fragment, headers=_ACCEPT)
        if self._says_absent(response, page):
            return
        response.raise_for_status()
        kind = response.headers.get("Content-Type", "")
        if not kind.lower().startswith(_PAGE_TYPES):
            raise OSError(f"{page.url} is not a page of an index: its type is {kind!r}")
        links = list(parse_links(IndexContent(response.content, kind, None, response.url, False)))
        has_files = any(link.is_wheel or link.filename.endswith(_SDISTS) for link in links)
        if not has_files and _SIGN_IN.search(response.content):
            raise OSError(f"{page.url} gives a page to sign in on, in place of a list of files")
        yield from links

    def _says_absent(self, response: Any, page: Link) -> bool:
        # An index in an S3 bucket, such as PyTorch's, forbids each page that it lacks.
        if response.status_code == _FORBIDDEN:
            root = page.url.rstrip("/").rpartition("/")[0]
            is_index = root in (url.rstrip("/") for url in self._finder.index_urls)
            return is_index and bool(self._session.head(f"{root}/", allow_redirects=True).ok)
        return bool(response.status_code == _NOT_FOUND)

    def _extract(self, link: Link, digest: str, wanted: re.Pattern[str], folder: Path) -> None:
        # `cuwheel build` asks for the settings alone, and may lack the `toolkits` extra.
        import remotezip

        from cuwheel._release.wheel_parts import extract_checked

        if link.is_file:
            with ZipFile(link.file_path) as archive:
                return extract_checked(archive, wanted, folder)
        try:
            # PyPI refuses a range that counts from the end.
            with remotezip.RemoteZip(
                link.url,
                session=self._session,
                support_suffix_range=False,
                allow_redirects=True,
                headers=_AS_STORED,
            ) as archive:
                return extract_checked(archive, wanted, folder)
        except remotezip.RemoteZipError:
            pass  # If the cause is another, the next request names it.
        except BadZipFile as error:
            if not isinstance(error.__context__, OSError):  # zipfile says that of any failed read.
                raise
        with (
            tempfile.TemporaryFile(dir=folder.parent) as file,
            self._session.get(link.url, stream=True, headers=_AS_STORED) as response,
        ):
            response.raise_for_status()
            say(f"cuwheel: the index serves no parts of files; downloading {link.filename}")
            shutil.copyfileobj(response.raw, file)
            file.seek(0)
            algorithm, _, stated = digest.partition("=")
            if stated and hashlib.file_digest(file, algorithm).hexdigest() != stated.lower():
                raise BadZipFile(f"its {algorithm} is not the one that the index states")
            with ZipFile(file) as archive:
                return extract_checked(archive, wanted, folder)


def _require_encoded_passwords(addresses: list[str]) -> None:
    """Refuse a password that ends an address early, since errors would quote its pieces."""
    for address in addresses:
        bare, user = split_user(address)
        if re.search(r":.*[/?#]", user):
            raise ValueError(f"the password for {bare} must spell / ? # as %2F %3F %23")


def _cause(error: BaseException) -> str:
    """Return an error's text. Some of pip's own have theirs in two attributes."""
    parts = []
    for name in ("message", "context"):
        if getattr(error, name, None):
            parts.append(str(getattr(error, name)))
    return ": ".join(parts) or str(error) or type(error).__name__


@functools.cache
def _pip() -> Pip:
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            return Pip()
    except SystemExit:  # For some faults in its settings, pip prints the cause and exits.
        raise ValueError(printed.getvalue().strip()) from None


def main() -> None:
    """Answer requests until the input ends."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C prints no traceback.
    logging.disable(logging.WARNING)  # Its warnings name addresses.
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            answer = {"result": getattr(_pip(), method)(**arguments)}
        except Exception as error:  # A broken stream shows as urllib3's, zlib's or zipfile's own.
            answer = {"error": _cause(error)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
