"""Fetch a channel's index and packages with py-rattler, as conda's settings say."""

import asyncio
import base64
import contextlib
import hashlib
import json
import os
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import rattler
from rattler.package_streaming import download_to_path
from requests.utils import get_netrc_auth

from cuwheel._console.credentials import note_credentials, split_user
from cuwheel._console.messages import say
from cuwheel._toolchain.conda.condarc import PUBLIC_CHANNEL, Channel
from cuwheel._toolchain.downloads import folder_for_this_run
from cuwheel.errors import ToolchainError

_AT_ONCE = 6
_POLL_SECONDS = 0.25


class Transfers:
    """The connection to one channel."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        address, user = split_user(channel.address)
        # The mirrors, proxies and certificates of pixi and of every other tool that uses rattler.
        config = rattler.Config.load_from_default_locations("pixi")
        for mirrors in config.mirrors.values():
            for mirror in mirrors:
                note_credentials(mirror)
        if not channel.checks_certificates:
            config.set("tls-no-verify", "true")
        self.url = address
        """What to give rattler as the channel. It writes that into files."""
        if address != PUBLIC_CHANNEL and address.startswith("http"):
            # To rattler the address is just a mirror of a name that leads nowhere.
            self.url = channel.made_up_address
            mirror = f"[mirrors]\n{json.dumps(self.url)} = [{json.dumps(address)}]"
            config = config.merge(rattler.Config.from_toml(mirror))
        self._own_hosts = {urlsplit(each).netloc for each in (self.url, address)}
        headers = _headers(address, user)
        with _changed_variables(_network_variables(channel)):
            self._anonymous = rattler.Client.from_config(config, channel.retries)
            self._client = rattler.Client.from_config(config, channel.retries, headers)
        self._index_folder = folder_for_this_run() / ".index"
        self._config = config
        self.gateway = self._new_gateway()

    async def fetch_index(self, specs: Sequence[str], subdirs: Sequence[Any]) -> None:
        """Bring into the gateway all that the solver will ask it for."""

        def start() -> Awaitable[object]:
            self.gateway = self._new_gateway()  # An old one would join the request that stalled.
            return self.gateway.query([self.url], subdirs, specs, channel_relations="disabled")

        await self._patiently("the index", start, self._index_folder)

    async def fetch_packages(self, records: Sequence[Any], folder: Path) -> None:
        """Download the packages, and point each record at its file."""
        slots = asyncio.Semaphore(_AT_ONCE)

        async def fetch(record: Any) -> None:
            file = folder / os.path.basename(record.file_name)
            async with slots:
                await self._patiently(file.name, lambda: self._download(record, file), file)
            record.url = file.as_uri()

        remote = [record for record in records if not record.url.startswith("file:")]
        await asyncio.gather(*[fetch(record) for record in remote])

    def _new_gateway(self) -> rattler.Gateway:
        return rattler.Gateway.from_config(self._config, self._index_folder, self._client)

    async def _download(self, record: Any, file: Path) -> None:
        # An index may send us to another server, which must not get the password.
        is_own = urlsplit(record.url).netloc in self._own_hosts
        client = self._client if is_own else self._anonymous
        await download_to_path(client, record.url, file)
        check_digest(record, file)

    async def _patiently(
        self, what: str, start: Callable[[], Awaitable[object]], written: Path
    ) -> None:
        """Do a transfer, and again if it breaks off. rattler itself retries only a request."""
        has_stalled = False
        for retries_left in range(self._channel.retries, -1, -1):
            size = size_of(written)
            try:
                return await self._unless_stalled(what, start(), written)
            except TimeoutError:
                if has_stalled or not retries_left:
                    raise
                has_stalled = True
            except Exception:  # py-rattler's errors have no common base.
                if size_of(written) == size or not retries_left:
                    raise
            say(f"cuwheel: the download of {what} failed; trying again")
            if written.is_file():
                written.unlink()
        return None

    async def _unless_stalled(self, what: str, transfer: Awaitable[object], written: Path) -> None:
        """Wait while the files grow. rattler's own timeout would end a slow download too."""
        timeout = self._channel.timeout
        task = asyncio.ensure_future(transfer)
        pauses_between_retries = 2 ** min(self._channel.retries, 6)
        size = size_of(written)
        deadline = time.monotonic() + timeout + pauses_between_retries
        try:
            while not task.done():
                if size_of(written) != size:
                    size = size_of(written)
                    deadline = time.monotonic() + timeout
                if time.monotonic() > deadline:
                    raise TimeoutError(f"timed out: nothing of {what} came for {timeout:g} s")
                await asyncio.wait([task], timeout=_POLL_SECONDS)
        finally:
            task.cancel()
        task.result()


def check_digest(record: Any, file: Path) -> None:
    """Refuse a package that is not the one which the index describes."""
    algorithm = "sha256" if record.sha256 else "md5"
    stated = record.sha256 or record.md5
    with file.open("rb") as stream:
        if stated and hashlib.file_digest(stream, algorithm).digest() != stated:
            raise ToolchainError(f"the {algorithm} of {file.name} is not the one in the index")


def size_of(place: Path) -> int:
    """Count the bytes that have arrived in a file or a folder."""
    total = 0
    for path in (place, *place.rglob("*")):
        with contextlib.suppress(FileNotFoundError):
            if path.is_file():
                total += path.stat().st_size
    return total


def _headers(address: str, user: str) -> dict[str, str] | None:
    """Return the header for the address's own user, or else, as conda does, for ``.netrc``'s."""
    name, _, password = user.partition(":")
    login = (unquote(name), unquote(password)) if user else get_netrc_auth(address)
    if not login:
        return None
    encoded = base64.b64encode(":".join(login).encode()).decode()
    return {"Authorization": f"Basic {encoded}"}


def _network_variables(channel: Channel) -> dict[str, str]:
    """Return the variables that give rattler conda's proxy and certificates."""
    variables = {}
    if channel.certificates:
        name = "SSL_CERT_DIR" if os.path.isdir(channel.certificates) else "SSL_CERT_FILE"
        variables[name] = channel.certificates
    if channel.proxy:
        scheme = urlsplit(split_user(channel.address)[0]).scheme
        name = f"{scheme}_proxy"
        variables |= {name: channel.proxy, name.upper(): channel.proxy}
        variables |= {"no_proxy": "", "NO_PROXY": ""}
    return variables


@contextlib.contextmanager
def _changed_variables(changes: dict[str, str]) -> Iterator[None]:
    earlier = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes:
            del os.environ[name]
        os.environ.update(earlier)
