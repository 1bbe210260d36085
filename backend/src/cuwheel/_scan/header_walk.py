"""The walk from some sources through the headers that they include."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from cuwheel._scan import cpp


def walk(starts: Iterable[Path], leads_to: Callable[[Path], Iterable[Path]]) -> Iterator[Path]:
    """Yield these files and all that they lead to at any depth: each once, the nearest first."""
    waiting = deque(dict.fromkeys(starts))
    seen = set(waiting)
    while waiting:
        file = waiting.popleft()
        yield file
        for other in leads_to(file):
            if other not in seen:
                seen.add(other)
                waiting.append(other)


def find_header(
    name: str, folders: Iterable[Path | str], is_file: Callable[[Path], bool] = os.path.isfile
) -> Path | None:
    """Return the file that an included name means: that in the first folder which has one."""
    for folder in folders:
        place = Path(folder, name)
        if is_file(place):
            # The plain path stands for the file, unless `..` leaves a link.
            plain = Path(os.path.normpath(place))
            return plain if is_file(plain) else place
    return None


def headers_named_in(text: str, folders: Sequence[Path | str]) -> list[Path]:
    """List the headers that a text includes itself, and that lie in these folders."""
    headers = []
    for name in cpp.included_names(text):
        header = find_header(name, folders)
        if header is not None:
            headers.append(header)
    return headers


def texts_with_headers(
    sources: Iterable[Path], include_dirs: Sequence[Path | str]
) -> dict[Path, str]:
    """Read some sources, and the headers they reach that lie beside them or in these folders."""
    texts: dict[Path, str] = {}

    def headers_of(file: Path) -> list[Path]:
        return headers_named_in(texts[file], (file.parent, *include_dirs))

    for file in walk(sources, headers_of):
        texts[file] = cpp.read(file)
    return texts
