"""Keep the passwords and tokens of indexes, mirrors and proxies out of files and messages."""

import re
from urllib.parse import unquote

_HIDDEN = "****"
# HTTP libraries also print an address without its scheme and host.
_ADDRESS = re.compile(r"""(?<!file)://[^\s"<>]+|(?<= )/[^\s"<>?]*\?[\w-]+=[^\s"<>]+""")
# The first form is for a password with a character that should have been escaped, such as a slash.
_USER = re.compile(r"(?<=://)(?:[^/:@\[]*:(?!\d+(?:/|$))\S*|[^/]*)@")
_CONDA_TOKEN = re.compile(r"(?<=/t/)[\w%.~*-]+")
_QUERY_VALUE = re.compile(r"(?<=[?&])([^=&#]+=)?[^&#')]+")
# Some services put a token into the path. It is long, and has both letters and digits.
_PATH_TOKEN = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])\w{16,}|[0-9a-f]{8}(-[0-9a-f]{4,12}){4}")
_SHORTEST_SECRET = 6  # Hiding a shorter word everywhere would garble messages.

_secrets: set[str] = set()


def without_credentials(text: str) -> str:
    """Return the text with stars for each password, token and signature."""
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, _HIDDEN)
    return _ADDRESS.sub(_hide_in_address, text)


def note_credentials(address: str) -> None:
    """Learn the secrets of an address, so that they are hidden outside of it too."""
    if "://" not in address or address.startswith("file:"):
        return
    address, user = split_user(address)
    name, _, password = user.partition(":")
    found = [password or name]  # With no password, the user's name is a token.
    found += re.split(r"[/?#@]", password)
    found += _CONDA_TOKEN.findall(address)
    path = address.partition("?")[0]
    folders = path.split("/")[3:]  # What follows the scheme and the host.
    for word in (name, *folders):
        if _PATH_TOKEN.fullmatch(word):
            found.append(word)
    for secret in found:
        for spelling in (secret, unquote(secret)):
            if len(spelling) >= _SHORTEST_SECRET:
                _secrets.add(spelling)


def split_user(address: str) -> tuple[str, str]:
    """Return the address without its ``user:password@``, and that part without the ``@``."""
    found = _USER.search(address)
    if not found:
        return address, ""
    return address[: found.start()] + address[found.end() :], found[0].removesuffix("@")


def _hide_in_address(found: re.Match[str]) -> str:
    address = _USER.sub(f"{_HIDDEN}@", found[0])
    address = _CONDA_TOKEN.sub(_HIDDEN, address)
    path, mark, query = address.partition("?")
    return path + _QUERY_VALUE.sub(rf"\1{_HIDDEN}", mark + query)
