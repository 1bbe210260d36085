"""Names that the builder, the Hub and the dispatcher take. Checked here, they need no quoting."""

import keyword
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from cuwheel._kernels.handles.naming import distinct
from cuwheel.errors import ProjectError

_NAME = re.compile(r"[a-z][-a-z0-9]*[a-z0-9]")
_REPO_PART = r"[A-Za-z0-9_](?:[A-Za-z0-9_.-]{0,94}[A-Za-z0-9_])?"
_LICENSE = re.compile(r"[A-Za-z0-9(][A-Za-z0-9.+() -]*")
# Words of the generated Python, of torch.ops's namespaces, and of the schema parser.
_RESERVED = ("annotations", "name", "ops", "torch", "Ellipsis", "NoneType")


class Identity(NamedTuple):
    """The name, Hub repository and license of an exported project."""

    name: str
    repo_id: str
    license: str

    @property
    def package(self) -> str:
        """The name of its Python package."""
        return self.name.replace("-", "_")

    @property
    def sources_folder(self) -> str:
        """The folder of the project that holds the CUDA sources."""
        return f"{self.package}_cuda"


def checked_identity(name: str, repo_id: str, license: str) -> Identity:
    """Return the identity, or raise if the builder or the Hub would refuse a part of it."""
    if not _NAME.fullmatch(name):
        raise ProjectError(
            f"{name!r} is not a kernel name: it takes two or more lower-case letters, digits and "
            "inner hyphens, and starts with a letter",
            f"write {_suggested_name(name)}",
        )
    if name == "torch" or keyword.iskeyword(name):
        raise ProjectError(f"{name!r} cannot be a Python package's name", f"write kernel-{name}")
    if not re.fullmatch(f"{_REPO_PART}/{_REPO_PART}", repo_id) or re.search(r"--|\.\.", repo_id):
        raise ProjectError(f"{repo_id!r} is not a repository id", f"write OWNER/{name}")
    if not _LICENSE.fullmatch(license):
        raise ProjectError(f"{license!r} is not a license identifier", "give one such as MIT")
    return Identity(name, repo_id, license)


def _suggested_name(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name).casefold()
    plain = unicodedata.normalize("NFKD", spaced).encode("ascii", "ignore").decode()
    joined = "-".join(re.findall(r"[a-z0-9]+", plain))
    return joined if _NAME.fullmatch(joined) else f"kernel-{joined}".rstrip("-")


def schema_names(python_names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Return distinct names that a schema can hold. Letters beyond ASCII are spelled by number."""
    spelled = [re.sub(r"[^ -~]", _by_number, name) for name in python_names]
    return distinct(spelled, (*_RESERVED, *taken))


def _by_number(letter: re.Match[str]) -> str:
    return f"u{ord(letter[0]):04x}"
