"""Say what the bytes of a wheel are, and what each remedy would save."""

import io
import lzma
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from cuwheel._toolchain.archs import archs_named
from cuwheel._wheelfile.binaries.elf import ELF_MAGIC
from cuwheel._wheelfile.binaries.gpu_code import (
    FATBIN_HEADER,
    FATBIN_MAGIC,
    fatbin_size,
    read_image,
)
from cuwheel._wheelfile.sizes import format_size
from cuwheel._wheelfile.wheel import open_wheel

_REST = "all else"
_SAMPLE = 8 * 2**20
_LONGEST_HEADER = 4096


class WheelBytes:
    """A wheel's packed bytes, by build and by arch.

    A file's packed size is divided among its parts, by how large each is when compressed alone.
    """

    def __init__(self, wheel: Path) -> None:
        self.sizes: dict[str, Counter[str]] = {}
        self._samples: dict[str, bytearray] = {}
        self._line_info: Counter[str] = Counter()
        with open_wheel(wheel) as opened:
            builds = opened.recorded_builds()
            outside = f"cu{builds[0].major}" if len(builds) == 1 else "shared"
            for path, member in opened.archive.members.items():
                tree = re.search(r"(?:^|/)(cu\d\d|cpu)/", path)
                build = tree[1] if tree else outside
                parts = self._parts(build, b"".join(opened.archive.chunks(member)))
                sizes = self.sizes.setdefault(build, Counter())
                for name, size in parts.items():
                    sizes[name] += member.packed_size * size // parts.total()

    def table(self) -> list[str]:
        """Return a row for each arch, with a column for each build."""
        builds = sorted(self.sizes)
        names: set[str] = set()
        for sizes in self.sizes.values():
            names.update(sizes)
        rows = [["", *builds, "in all"]]
        for name in (*archs_named(names - {_REST}).names, _REST):
            figures = [self.sizes[build][name] for build in builds]
            figures.append(sum(figures))
            cells = [format_size(size) if size else "" for size in figures]
            rows.append([name, *cells])
        lines = []
        for label, *columns in rows:
            lines.append(label.ljust(12) + "".join(column.rjust(11) for column in columns))
        return lines

    def remedies(self) -> Iterator[str]:
        """Yield each way to a smaller wheel, with what it would save."""
        majors = sorted(build for build in self.sizes if build.startswith("cu"))
        for build in majors:
            saved = self._saved_by_compression(build)
            if saved:
                driver = ", which needs driver 550" if build == "cu12" else ""
                yield (
                    f"about {format_size(saved)} by `compress = true` under "
                    f"[tool.cuwheel.{build}]{driver}"
                )
        total: Counter[str] = sum(self.sizes.values(), Counter())
        ptx = sum(size for name, size in total.items() if name.startswith("compute_"))
        if ptx and any(name.startswith("sm_") for name in total):
            yield f"{format_size(ptx)} by leaving PTX out of `archs`; later GPUs then get no code"
        if len(majors) > 1:
            oldest, newest = self.sizes[majors[0]], self.sizes[majors[-1]]
            in_both = [name for name in oldest if name.startswith("sm_") and name in newest]
            if len(in_both) > 1:
                last = archs_named(in_both).names[-1]
                yield (
                    f"{format_size(oldest[last])} by leaving {last} to {majors[-1]} alone; each "
                    "arch that you drop saves its figure above"
                )
            newest_major = majors[-1].removeprefix("cu")
            yield f"{format_size(oldest.total())} by releasing with --cuda {newest_major} alone"
        elif len(total) > 2:
            yield "the figure above for each arch that you leave out of `archs`"
        if self._line_info.total():
            yield f"about {format_size(self._line_info.total())} by leaving out -lineinfo and -G"

    def _parts(self, build: str, content: bytes) -> Counter[str]:
        """Weigh a file's code for each arch, and all the rest, by how each compresses."""
        parts: Counter[str] = Counter()
        view = memoryview(content)
        position = 0
        for start, end, arch in _images_in(content):
            parts[_REST] += _packed_size(view[position:start])
            parts[arch or _REST] += _packed_size(view[start:end])
            position = end
            self._line_info[build] += _line_info_in(content[start:end])
            sample = self._samples.setdefault(build, bytearray())
            sample += view[start : min(end, start + _SAMPLE - len(sample))]
        if parts:
            parts[_REST] += _packed_size(view[position:])
        else:
            parts[_REST] = 1  # With no GPU code there is only one part, so any weight will do.
        return parts

    def _saved_by_compression(self, build: str) -> int:
        """Estimate what nvcc's compression would save. LZMA stands in: both look far back."""
        sample = bytes(self._samples.get(build, b""))
        if not sample:
            return 0
        share = len(lzma.compress(sample, preset=3)) / len(zlib.compress(sample))
        gpu_code = self.sizes[build].total() - self.sizes[build][_REST]
        return int(gpu_code * (1 - share)) if share < 0.9 else 0


def _packed_size(data: bytes | memoryview) -> int:
    return len(zlib.compress(data))


def _images_in(content: bytes) -> Iterator[tuple[int, int, str]]:
    """Yield where each image of each fatbin starts and ends, and its arch."""
    start = content.find(FATBIN_MAGIC)
    while start >= 0:
        position = start + FATBIN_HEADER.size
        end = min(position + fatbin_size(content[start:position]), len(content))
        while position < end:
            image = read_image(content[position : position + _LONGEST_HEADER])
            if image is None:
                break
            yield position, position + image.size, image.arch
            position += image.size
        start = content.find(FATBIN_MAGIC, position)


def _line_info_in(image: bytes) -> int:
    """Return the packed size of a cubin's debug sections; 0 if compression hides them."""
    header_size = int.from_bytes(image[4:8], "little")
    if not image.startswith(ELF_MAGIC, header_size) or b".debug_line" not in image:
        return 0
    size = 0
    try:
        for section in ELFFile(io.BytesIO(image[header_size:])).iter_sections():
            if re.search(r"debug_(?!frame)", section.name):
                size += _packed_size(section.data())
    except ELFError:
        return 0
    return size


def size_report(wheel: Path) -> str:
    """Return the table and the remedies for a wheel that is too big."""
    found = WheelBytes(wheel)
    lines = [f"the bytes of {wheel.name}:", *found.table()]
    lines += [f"save {remedy}" for remedy in found.remedies()]
    return "\n  ".join(lines)
