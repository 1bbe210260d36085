"""Search a file for traces of CUDA as it streams by, and step over the bulk of its GPU code."""

from collections.abc import Iterator

from cuwheel._wheelfile.binaries import gpu_code, static_traces
from cuwheel._wheelfile.binaries.mark import Mark

# More than any trace or header that is read, so that none is cut in two.
_OVERLAP = 4096


class Search:
    """Call `feed` with each piece of one file and then `finish`. The attributes hold the finds."""

    def __init__(self, head: bytes, is_ptx: bool) -> None:
        self.marks: dict[Mark, None] = {}
        self.archs: set[str] = set()
        self.ptx_version = 0
        self.texts: set[bytes] = set()
        self.versions: set[tuple[int, int]] = set()
        self._is_ptx = is_ptx
        self._is_cubin = gpu_code.is_cubin(head)
        self._unread = b""
        self._to_skip = 0
        self._left_in_fatbin = 0
        self._note(gpu_code.old_cubin_mark(head))

    def feed(self, chunk: bytes) -> None:
        """Search the next piece."""
        if self._to_skip >= len(chunk):
            self._to_skip -= len(chunk)
        else:
            data = self._unread + chunk[self._to_skip :]
            self._read(data, len(data) - _OVERLAP)

    def finish(self) -> None:
        """Search the end of the last piece."""
        self._read(self._unread, len(self._unread))

    def _read(self, data: bytes, end: int) -> None:
        """Take up all that starts before `end`, and keep the rest for the next piece."""
        position = 0
        while position < end:
            if self._left_in_fatbin:
                position += self._read_image(data[position : position + _OVERLAP])
            else:
                position = self._read_to_fatbin(data, position, end)
        self._unread = data[position:]
        self._to_skip = max(position - len(data), 0)

    def _read_image(self, header: bytes) -> int:
        """Note one image of a fatbin, and return its size."""
        image = gpu_code.read_image(header)
        if image is None or image.size > self._left_in_fatbin:
            self._left_in_fatbin = 0
            return 0
        self._left_in_fatbin -= image.size
        self._note(image.mark)
        self.ptx_version = max(self.ptx_version, image.ptx_version)
        if image.arch:
            self.archs.add(image.arch)
        return image.size

    def _read_to_fatbin(self, data: bytes, start: int, end: int) -> int:
        """Search up to the next fatbin's first image, or to `end`, and return that position."""
        for found in _positions(data, gpu_code.FATBIN_MAGIC, start, end):
            first_image = found + gpu_code.FATBIN_HEADER.size
            size = gpu_code.fatbin_size(data[found:first_image])
            if size:
                self._left_in_fatbin = size
                self._read_between_fatbins(data, start, found)
                return first_image
        self._read_between_fatbins(data, start, end)
        return end

    def _read_between_fatbins(self, data: bytes, start: int, end: int) -> None:
        if self._is_cubin or self._is_ptx:
            for found in _positions(data, gpu_code.RELEASE_TEXT, start, end):
                self._note(gpu_code.release_mark(data[found : found + _OVERLAP], self._is_cubin))
            return
        for text in static_traces.TELLING_TEXTS - self.texts:
            if data.find(text, start, end + len(text) - 1) >= 0:
                self.texts.add(text)
        for found in _positions(data, static_traces.VERSION_CODE, start, end):
            version = static_traces.stated_version(data[found : found + _OVERLAP])
            if version:
                self.versions.add(version)

    def _note(self, mark: Mark | None) -> None:
        if mark:
            self.marks[mark] = None


def _positions(data: bytes, text: bytes, start: int, end: int) -> Iterator[int]:
    """Yield each place from `start` up to `end` where the text begins."""
    limit = end + len(text) - 1
    found = data.find(text, start, limit)
    while found >= 0:
        yield found
        found = data.find(text, found + 1, limit)
