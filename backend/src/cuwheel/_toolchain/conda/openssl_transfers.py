"""Reach a mirror through OpenSSL, as conda does, where py-rattler's own TLS cannot.

py-rattler has no client certificates, and refuses the self-signed one that ``openssl req -x509``
makes. It is still tried first, since it fetches a far smaller index.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rattler
import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from cuwheel._toolchain.conda.condarc import Channel
from cuwheel._toolchain.conda.rattler_transfers import check_digest
from cuwheel._toolchain.downloads import folder_for_this_run, short_digest

_PASSING_FAULTS = (429, 500, 502, 503, 504)
_NOT_FOUND = 404


class OpenSslTransfers:
    """Does what ``Transfers`` does, by copying the channel's index into a folder."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._folder = folder_for_this_run() / f".channel-{short_digest(channel.address)}"
        self.url = self._folder.as_uri()
        self.gateway = rattler.Gateway(folder_for_this_run() / ".index")
        self._session = requests.Session()
        retry = Retry(channel.retries, backoff_factor=1, status_forcelist=_PASSING_FAULTS)
        self._session.mount("https://", HTTPAdapter(max_retries=retry))

    async def fetch_index(self, subdirs: Sequence[str]) -> None:
        """Copy the index of each subdir, once in a run."""
        for subdir in subdirs:
            file = self._folder / f"{subdir}/repodata.json"
            if not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                try:
                    self._download(f"{self._channel.address}/{subdir}/repodata.json", file)
                except requests.HTTPError as error:
                    status = None if error.response is None else error.response.status_code
                    # A channel may lack any subdir but noarch.
                    if status != _NOT_FOUND or subdir == "noarch":
                        raise

    async def fetch_packages(self, records: Sequence[Any], folder: Path) -> None:
        """Download the packages, and point each record at its file."""
        for record in records:
            file = folder / Path(record.file_name).name
            self._download(record.url.replace(self.url, self._channel.address), file)
            check_digest(record, file)
            record.url = file.as_uri()

    def _download(self, url: str, file: Path) -> None:
        """Write a whole file or none, and start again if the download breaks off."""
        draft = file.with_name(f"{file.name}.part")
        for retries_left in range(self._channel.retries, -1, -1):
            with self._get(url) as response, draft.open("wb") as stream:
                response.raise_for_status()
                try:
                    stream.writelines(response.iter_content(2**20))
                    break
                except requests.RequestException:
                    if not retries_left:
                        raise
        draft.replace(file)

    def _get(self, url: str) -> requests.Response:
        channel = self._channel
        return self._session.get(
            url,
            stream=True,
            timeout=channel.timeout,
            verify=channel.certificates or channel.checks_certificates,
            cert=channel.client_certificate,
            proxies={"https": channel.proxy} if channel.proxy else None,
        )
