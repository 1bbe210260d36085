"""What PyPI would refuse, and ``twine check`` lets pass. The rules are those of its `forklift`."""

import email.utils
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

import trove_classifiers
from packaging.metadata import Metadata
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cuwheel._wheelfile.sizes import format_size

_LONGEST_SUMMARY = 512
_LONGEST_LABEL = 32
_LARGE_UNPACKED = 64 * 2**20
_HIGHEST_RATIO = 50
_ADDRESS = re.compile(r"[^@\s]+@(?:[\w-]+\.)+(?!(?:invalid|local|localhost|test)$)[\w-]+")


def project_faults(pkg_info: bytes, build_requirements: Iterable[Requirement]) -> Iterator[str]:
    """Yield what keeps a project off PyPI, by its sdist's metadata."""
    try:
        metadata = Metadata.from_email(pkg_info)
    except ExceptionGroup as group:
        yield from (str(error) for error in group.exceptions)
        return
    if metadata.version.local:
        yield f"the version {metadata.version} has a +; release from a clean, tagged commit"
    if canonicalize_name(metadata.name).replace("-", "_") in sys.stdlib_module_names:
        yield f"{metadata.name} is the name of one of Python's own modules"
    if len(metadata.summary or "") > _LONGEST_SUMMARY:
        yield f"the `description` has more than {_LONGEST_SUMMARY} characters"
    for text in (metadata.author_email, metadata.maintainer_email):
        _, address = email.utils.parseaddr(text or "")
        if address and not _ADDRESS.fullmatch(address):
            yield f"{address} is not a valid email address"
    for classifier in metadata.classifiers or ():
        if classifier in trove_classifiers.deprecated_classifiers:
            yield f"the classifier {classifier!r} is deprecated"
        elif classifier not in trove_classifiers.classifiers:
            yield f"the classifier {classifier!r} is unknown"
    yield from _url_faults(metadata)
    if metadata.license and metadata.license_expression:
        yield "the metadata has both `License` and `License-Expression`"
    for requirement in metadata.requires_dist or ():
        if requirement.url:
            yield f"the requirement for {requirement.name} has a direct URL"
    # PyPI would take this sdist, and nobody could build it.
    for requirement in build_requirements:
        if urlsplit(requirement.url or "").scheme.endswith("file"):
            yield (
                f"the build requirement {requirement.name} has a file: URL, which only this "
                "machine can follow; give a URL that anyone can reach"
            )


def _url_faults(metadata: Metadata) -> Iterator[str]:
    urls = dict(metadata.project_urls or {})
    for label in urls:
        if not 0 < len(label) <= _LONGEST_LABEL:
            yield f"the URL's label {label!r} must have 1 to {_LONGEST_LABEL} characters"
    for url in (*urls.values(), metadata.home_page, metadata.download_url):
        if url is not None and not re.fullmatch(r"(?i)https?:\S*", url):
            yield f"{url!r} is not an http or https URL"


def file_faults(file: Path, limit: int) -> Iterator[str]:
    """Yield what keeps a finished file off PyPI."""
    size = file.stat().st_size
    if size > limit:
        yield f"{file.name} has {format_size(size)}, and the limit is {format_size(limit)}"
    if file.suffix == ".whl":
        with zipfile.ZipFile(file) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > _LARGE_UNPACKED and unpacked > _HIGHEST_RATIO * size:
            yield (
                f"{file.name} unpacks to {format_size(unpacked)}, over {_HIGHEST_RATIO} times its "
                "size, which PyPI takes for an attack"
            )
