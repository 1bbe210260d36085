"""Where conda-forge's packages come from and how, by conda's and mamba's settings."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cuwheel._console.credentials import note_credentials, split_user
from cuwheel._toolchain.downloads import short_digest
from cuwheel.errors import ToolchainError

_NAME = "conda-forge"
PUBLIC_CHANNEL = f"https://conda.anaconda.org/{_NAME}"
_PUBLIC_HOSTS = ("conda.anaconda.org", "repo.anaconda.com", "prefix.dev", "repo.prefix.dev")
_URL = re.compile(r"[a-z][a-z0-9]*://")
_KINDS: dict[str, type] = {
    "allowlist_channels": list,
    "channel_alias": str,
    "channels": list,
    "client_ssl_cert": str,
    "client_ssl_cert_key": str,
    "custom_channels": dict,
    "custom_multichannels": dict,
    "default_channels": list,
    "denylist_channels": list,
    "mirrored_channels": dict,
    "offline": str,
    "proxy_servers": dict,
    "remote_max_retries": str,
    "remote_read_timeout_secs": str,
    "ssl_verify": str,
}
_ALIASES = {
    "channel": "channels",
    "client_cert": "client_ssl_cert",
    "client_cert_key": "client_ssl_cert_key",
    "verify_ssl": "ssl_verify",
    "whitelist_channels": "allowlist_channels",
}
_YES = ("true", "yes", "on", "y", "1")
_NO = ("false", "no", "off", "n", "0", "<false>")


@dataclass(frozen=True)
class Channel:
    """conda-forge or its mirror, and the way to it."""

    address: str
    """With any credentials."""
    proxy: str
    checks_certificates: bool
    certificates: str
    """A file or folder of trusted certificates; empty for the system's."""
    client_certificate: tuple[str, str] | None
    """Its file, and that of its key."""
    retries: int
    timeout: float
    """The seconds that a download may bring nothing."""

    @property
    def made_up_address(self) -> str:
        """An address that leads nowhere and holds no token, since rattler writes it into files."""
        return f"https://mirror.invalid/{short_digest(split_user(self.address)[0])}"

    @property
    def has_own_certificates(self) -> bool:
        """Whether it is a mirror behind HTTPS, for which the user has named certificates."""
        is_mirror = self.address.startswith("https:") and not _is_public(self.address)
        return is_mirror and bool(self.certificates or self.client_certificate)


def configured_channel() -> Channel:
    """Return the channel that conda's settings lead to."""
    settings = _merged_settings()
    address = _address(settings)
    note_credentials(address)
    _require_allowed(address, settings)
    proxy = _proxy(address, settings.get("proxy_servers", {}))
    note_credentials(proxy)
    verify = settings.get("ssl_verify", "true")
    return Channel(
        address=address,
        proxy=proxy,
        checks_certificates=verify.lower() not in _NO,
        certificates=_certificates(verify),
        client_certificate=_client_certificate(settings),
        retries=int(_number(settings, "remote_max_retries", 3)),
        timeout=_number(settings, "remote_read_timeout_secs", 60),
    )


def _address(settings: dict[str, Any]) -> str:
    """Return the first address that is not public, since Miniforge itself lists public ones."""
    addresses = []
    for text in _named_addresses(settings):
        address = os.path.expanduser(str(text).strip().rstrip("/"))
        if os.path.isabs(address):
            address = Path(address).as_uri()
        if not _URL.match(address) or re.search(r"\$\{\w+\}", address):
            # Taken for a channel's name, it would be sent to the public server.
            raise ToolchainError(
                f"conda's settings give {_NAME} an address that is not a whole URL",
                "start it with https://, and set each variable that it names",
            )
        addresses.append(address)
    for address in addresses:
        if not _is_public(address):
            return address
    return addresses[0] if addresses else PUBLIC_CHANNEL


def _named_addresses(settings: dict[str, Any]) -> Iterator[str]:
    """Yield each address that the settings give conda-forge, the most explicit first."""
    for key in ("mirrored_channels", "custom_multichannels"):
        mirrors = settings.get(key, {}).get(_NAME) or []
        if isinstance(mirrors, str):
            mirrors = [mirrors]
        for mirror in mirrors:
            if "/" in mirror:
                yield mirror
    channels = [str(each).rstrip("/") for each in settings.get("channels", [])]
    if "defaults" in channels or not channels:
        channels += [str(each).rstrip("/") for each in settings.get("default_channels", [])]
    for channel in channels:
        if channel.endswith(f"/{_NAME}"):
            yield channel
    for server in (settings.get("custom_channels", {}).get(_NAME), settings.get("channel_alias")):
        if server:
            yield f"{str(server).rstrip('/')}/{_NAME}"
    # A repository manager serves it under a name such as conda-forge-remote.
    for channel in channels:
        if _URL.match(channel) and _NAME in channel.rpartition("/")[2]:
            yield channel
    # With nothing but private channels, conda itself would never ask the public server.
    listed = [each for each in settings.get("channels", []) if each != "nodefaults"]
    if listed and all(_URL.match(str(each)) and not _is_public(each) for each in listed):
        yield listed[0]


def _proxy(address: str, proxies: dict[str, Any]) -> str:
    """Return the proxy for the address's host, or else for its scheme, or else for all."""
    parts = urlsplit(split_user(address)[0])
    for key in (f"{parts.scheme}://{parts.hostname}", parts.scheme, "all"):
        if proxies.get(key):
            return str(proxies[key])
    return ""


def _bare_channels(channels: list[Any]) -> set[str]:
    """Return the channels without credentials and without a last slash."""
    return {split_user(str(each))[0].rstrip("/") for each in channels}


def _is_public(address: str) -> bool:
    return urlsplit(split_user(address)[0]).hostname in _PUBLIC_HOSTS


def _require_allowed(address: str, settings: dict[str, Any]) -> None:
    """Refuse a channel that conda would refuse."""
    if settings.get("offline", "").lower() in _YES and not address.startswith("file:"):
        raise ToolchainError("conda is set to be `offline`", "set CONDA_OFFLINE=false for this run")
    names = {_NAME, split_user(address)[0]}
    denied = _bare_channels(settings.get("denylist_channels", []))
    allowed = _bare_channels(settings.get("allowlist_channels", []))
    if names & denied or (allowed and not names & allowed):
        raise ToolchainError(
            f"conda's `denylist_channels` or `allowlist_channels` forbids {address}",
            f"allow it, or name a mirror of {_NAME} in `custom_channels`",
        )


def _certificates(ssl_verify: str) -> str:
    if ssl_verify.lower() in _NO:
        return ""
    path = ssl_verify
    if ssl_verify.lower() in (*_YES, "truststore"):
        path = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE", "")
    path = os.path.expanduser(path)
    if path and not os.path.exists(path):
        raise ToolchainError(
            f"the CA bundle {path} does not exist",
            "correct conda's `ssl_verify`, REQUESTS_CA_BUNDLE or CURL_CA_BUNDLE",
        )
    return path


def _client_certificate(settings: dict[str, Any]) -> tuple[str, str] | None:
    file = settings.get("client_ssl_cert")
    if not file:
        return None
    return os.path.expanduser(file), os.path.expanduser(settings.get("client_ssl_cert_key", file))


def _number(settings: dict[str, Any], key: str, default: float) -> float:
    text = settings.get(key, str(default))
    if not re.fullmatch(r"\d+\.?\d*", text):
        raise ToolchainError(f"conda's `{key}` is {text!r}", "set it to a number")
    return float(text)


def _merged_settings() -> dict[str, Any]:
    """Merge as conda does: later sources win, and lists and tables add up."""
    merged: dict[str, Any] = {}
    final: set[str] = set()
    sources = [_read(file) for file in _files()]
    sources.append((_from_variables(), set()))
    for settings, marked_final in sources:
        for key in settings.keys() - final:
            value = _expanded(settings[key])
            if isinstance(value, list):
                value = value + merged.get(key, [])
            elif isinstance(value, dict):
                value = merged.get(key, {}) | value
            merged[key] = value
        final |= marked_final
    return merged


def _files() -> Iterator[Path]:
    """Yield the files in conda's search path, with mamba's among them."""
    places = []
    for folder in _settings_folders():
        places += _places_in(folder)
    places += ["~/.condarc", "~/.mambarc"]
    if os.environ.get("CONDA_PREFIX"):
        places += _places_in(os.environ["CONDA_PREFIX"])
    for variable in ("CONDARC", "MAMBARC"):
        if os.environ.get(variable):
            places.append(os.environ[variable])
    for place in dict.fromkeys(os.path.expanduser(place) for place in places):
        if os.path.isfile(place):
            yield Path(place)
        elif os.path.isdir(place):
            for file in sorted(Path(place).glob("*")):
                if file.suffix in (".yml", ".yaml"):
                    yield file


def _settings_folders() -> list[str]:
    """List the system's, the installation's and the user's folders, the weakest first."""
    folders = ["/etc/conda", "/var/lib/conda"]
    conda = os.environ.get("CONDA_EXE") or shutil.which("conda")
    if os.environ.get("CONDA_ROOT"):
        folders.append(os.environ["CONDA_ROOT"])
    elif conda:
        folders.append(str(Path(conda).resolve().parent.parent))
    if os.environ.get("MAMBA_ROOT_PREFIX"):
        folders.append(os.environ["MAMBA_ROOT_PREFIX"])
    for tool in ("conda", "mamba"):
        if os.environ.get("XDG_CONFIG_HOME"):
            folders.append(f"{os.environ['XDG_CONFIG_HOME']}/{tool}")
        folders += [f"~/.config/{tool}", f"~/.{tool}"]
    return folders


def _places_in(folder: str) -> list[str]:
    names = (".condarc", "condarc", "condarc.d", ".mambarc", "mambarc", "mambarc.d")
    return [os.path.join(folder, name) for name in names]


def _read(path: Path) -> tuple[dict[str, Any], set[str]]:
    """Return a file's settings, and the keys that it marks ``#!final``."""
    import yaml  # type: ignore[import-untyped, unused-ignore]

    content = path.read_bytes()
    try:
        # This loader leaves each single value as text, as in a variable.
        written = yaml.load(content, yaml.BaseLoader) or {}
    except yaml.YAMLError as error:
        # Its own message quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise ToolchainError(f"{path} is not valid YAML{where}", "correct it") from None
    if not isinstance(written, dict):
        raise ToolchainError(f"{path} holds no `key: value` lines", "correct it")
    settings = {}
    for name, value in written.items():
        key = _ALIASES.get(name, name)
        if key in _KINDS and value and value not in ("null", "~"):
            if not isinstance(value, _KINDS[key]):
                raise ToolchainError(
                    f"{path}: {key} must be a {_KINDS[key].__name__}", "correct it"
                )
            settings[key] = value
    final = re.findall(r"(?m)^(\w+):.*# *!final", content.decode("utf-8-sig", "replace"))
    return settings, {_ALIASES.get(name, name) for name in final}


def _from_variables() -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name in (*_ALIASES, *_KINDS):
        key = _ALIASES.get(name, name)
        for tool in ("CONDA", "MAMBA"):
            text = os.environ.get(f"{tool}_{name.upper()}", "").strip()
            if text and _KINDS[key] is str:
                settings[key] = text
            elif text and _KINDS[key] is list:
                settings[key] = [each.strip() for each in text.split(",") if each.strip()]
    return settings


def _expanded(value: Any) -> Any:
    """Put in the variables that a value names, and drop what a table sets to null."""
    if isinstance(value, dict):
        return {key: _expanded(each) for key, each in value.items() if each not in ("null", "~")}
    if isinstance(value, list):
        return [_expanded(each) for each in value]
    return os.path.expandvars(value)
