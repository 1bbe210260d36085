"""Open and verify the input wheels of a merge, one for each CUDA major."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cuwheel._merge.input_majors import find_major
from cuwheel._merge.merged_requirements import ByExtra, read_requirements
from cuwheel._merge.package_paths import merged_majors
from cuwheel._merge.verification import WheelScan, scan_wheels
from cuwheel._settings.model import CPU
from cuwheel._wheelfile.binaries.elf import Linkage
from cuwheel._wheelfile.binaries.inspection import Binary
from cuwheel._wheelfile.binaries.misfits import find_misfits, fitting_majors
from cuwheel._wheelfile.build_record import CudaBuild
from cuwheel._wheelfile.faults import format_faults
from cuwheel._wheelfile.merged_package import list_majors
from cuwheel._wheelfile.output import Packed
from cuwheel._wheelfile.wheel import Wheel, open_wheel
from cuwheel._wheelfile.zip_reader import GET_IT_AGAIN
from cuwheel.errors import WheelError


class InputPath(NamedTuple):
    """The path of a wheel to merge, with its CUDA major if the user stated it."""

    path: Path
    major: int | None = None


@dataclass(frozen=True)
class InputWheel:
    """A verified input wheel, with its files sorted by where they are installed."""

    major: int
    original: Wheel
    build: CudaBuild
    requirements: ByExtra
    site_files: dict[str, Packed]
    """What is installed into site-packages, by its path there, without ``.dist-info``."""
    data_files: dict[str, Packed]
    """The rest of ``.data``, by its path in there, such as ``scripts/tool``."""
    dist_info_files: dict[str, Packed]
    binaries: dict[str, Binary]
    """What each compiled file holds, by its name in the zip."""

    @property
    def path(self) -> Path:
        """The path of the ``.whl`` file."""
        return self.original.path

    def linkage(self, file: Packed) -> Linkage | None:
        """Return what one of its files links to; None unless that is an ELF binary."""
        binary = self.binaries.get(file.member.name)
        return binary.linkage if binary else None

    def entry_points(self) -> str:
        """Return the text of its ``entry_points.txt``; empty if it has none."""
        file = self.dist_info_files.get("entry_points.txt")
        return self.original.archive.read_text(file.member.name) if file else ""

    def read(self, path: str) -> bytes:
        """Return the content of the file that is installed at `path` in site-packages."""
        return self.original.archive.read(self.site_files[path].member.name)


def all_site_paths(wheels: Sequence[InputWheel]) -> set[str]:
    """Return every path in site-packages that any of the wheels installs."""
    paths: set[str] = set()
    for wheel in wheels:
        paths.update(wheel.site_files)
    return paths


def cuda_builds(wheels: Sequence[InputWheel]) -> list[InputWheel]:
    """Leave out the CPU build, which a release adds for a project whose CUDA is optional."""
    return [wheel for wheel in wheels if wheel.major != CPU]


@contextmanager
def open_inputs(inputs: Sequence[InputPath]) -> Iterator[dict[int, Wheel]]:
    """Open two or more plain wheels of different majors, and yield them by major, oldest first."""
    with ExitStack() as stack:
        wheels: dict[int, Wheel] = {}
        for path, stated in inputs:
            wheel = stack.enter_context(open_wheel(path))
            majors = merged_majors(wheel)
            if majors:
                raise WheelError(
                    f"{path} is already merged: it holds builds for CUDA {list_majors(majors)}",
                    "give the plain wheel of each major",
                )
            major = CPU if stated == CPU else find_major(wheel, stated)
            if major in wheels:
                raise WheelError(
                    f"CUDA {major} is given twice: {wheels[major].path} and {path}",
                    "give one wheel for each major, and merge once for each Python and platform",
                )
            if any(path.samefile(other.path) for other in wheels.values()):
                raise WheelError(f"{path} is given for two majors", "give each major's own wheel")
            wheels[major] = wheel
        if len(wheels) < 2:
            raise WheelError(
                "a merge needs the wheels of at least two CUDA majors",
                "write, for instance: cuwheel merge 12=A.whl 13=B.whl -o dist",
            )
        yield dict(sorted(wheels.items()))


def verify_inputs(wheels: dict[int, Wheel]) -> list[InputWheel]:
    """Check every wheel against its RECORD, and return them as input wheels in the same order."""
    scans = scan_wheels(list(wheels.values()))
    verified = []
    for major, scan in zip(wheels, scans, strict=True):
        verified.append(_input_wheel(major, wheels[major], scan))
    return verified


def _input_wheel(major: int, wheel: Wheel, scan: WheelScan) -> InputWheel:
    """Raise the faults that the scan found, or sort the wheel's files by where they go."""
    if scan.faults:
        heading = f"{wheel.path} does not match its RECORD:"
        raise WheelError(format_faults(heading, scan.faults), GET_IT_AGAIN)
    if major != CPU:  # The CPU build may hold prebuilt files of any major, as data.
        _check_binaries(major, wheel, scan)
    recorded = wheel.recorded_builds()
    result = InputWheel(
        major=major,
        original=wheel,
        build=recorded[0] if recorded else CudaBuild(str(major)),
        requirements=read_requirements(wheel.metadata, str(wheel.path)),
        site_files={},
        data_files={},
        dist_info_files={},
        binaries=scan.binaries,
    )
    for name, hash_ in sorted(scan.hashes.items()):
        top, _, rest = name.partition("/")
        scheme, _, in_scheme = rest.partition("/")
        if top == wheel.dist_info:
            files, path = result.dist_info_files, rest
        elif not (top.endswith(".data") and in_scheme):
            files, path = result.site_files, name
        elif scheme in ("purelib", "platlib"):
            files, path = result.site_files, in_scheme
        else:
            files, path = result.data_files, rest
        if path in files:
            raise WheelError(
                f"{wheel.path}: {files[path].member.name} and {name} install to the same place",
                "take one of them out of the project, and build again",
            )
        files[path] = Packed(wheel.archive.members[name], hash_, wheel.archive)
    return result


def _check_binaries(major: int, wheel: Wheel, scan: WheelScan) -> None:
    """Refuse a wheel with another major's code or libraries, as when inputs were swapped."""
    misfits = find_misfits(scan.binaries, major)
    if not misfits:
        return
    hint = f"build it again with CUDA {major}'s compiler, libraries and prebuilt files"
    fitting = fitting_majors(scan.binaries)
    # A build record would contradict any other major on the command line.
    if len(fitting) == 1 and not wheel.recorded_builds():
        argument = shlex.quote(f"{fitting[0]}={wheel.path}")
        hint = f"if it is the CUDA {fitting[0]} build, write {argument}; if not, {hint}"
    heading = f"{wheel.path} is given as the CUDA {major} build, but in it"
    raise WheelError(format_faults(heading, misfits), hint)
