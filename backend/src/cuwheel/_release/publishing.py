"""Decide which of a release's files go to PyPI and which to an index."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from cuwheel._console.messages import say, warn
from cuwheel._release.output_folder import FOR_INDEX, deliver, set_aside_index_files, set_aside_like
from cuwheel._release.pypi_rules import file_faults
from cuwheel._release.size_report import size_report
from cuwheel._release.stub import write_stub
from cuwheel._settings.release_table import ReleaseSettings
from cuwheel.errors import ProjectError


def check_tag(tag: str, version: str) -> None:
    """Refuse a tag, such as ``v1.2`` or ``pkg-v1.2``, that does not name the version."""
    found = re.search(r"(?:^|[-_/])([vV]?\d.*)", tag)
    with contextlib.suppress(InvalidVersion):
        if found and Version(found[1]) == Version(version):
            return
    raise ProjectError(
        f"the tag is {tag}, and the project's version is {version}", "change one of the two"
    )


def report_faults(faults: Sequence[str], strict: bool, hint: str = "") -> None:
    """Warn of what PyPI would refuse; with ``strict``, stop."""
    if faults and strict:
        lines = "".join(f"\n  {fault}" for fault in faults)
        raise ProjectError(f"this is not ready for PyPI:{lines}", hint)
    for fault in faults:
        warn(f"not ready for PyPI: {fault}")
    if faults and hint:
        say(f"hint: {hint}")


def deliver_release(
    sdist: Path, wheels: Sequence[Path], settings: ReleaseSettings, folder: Path, strict: bool
) -> list[Path]:
    """Put the files into the output folder. Return the new paths of the sdist and the wheels."""
    limit = settings.size_limit
    too_big = [wheel for wheel in wheels if wheel.stat().st_size > limit]
    if too_big:
        biggest = max(too_big, key=lambda wheel: wheel.stat().st_size)
        say(f"cuwheel: {size_report(biggest)}")
    for_pypi = [sdist, *wheels]
    if settings.index:
        refused = [file for file in for_pypi if any(file_faults(file, limit))]
        if refused:
            stub = write_stub(sdist, wheels, settings.index, sdist.parent / "stub")
            accepted = [wheel for wheel in wheels if wheel not in refused]
            for_pypi = [stub, *accepted]
    faults: list[str] = []
    for file in for_pypi:
        faults += file_faults(file, limit)
    hint = (
        "set `index` under [tool.cuwheel.release] to host the file elsewhere, or `size-limit` if "
        "PyPI has raised the project's"
    )
    report_faults(faults, strict, hint)
    if not settings.index:
        delivered = deliver(for_pypi, folder)
        set_aside_index_files(delivered[0])
        return delivered

    delivered = deliver([sdist, *wheels], folder / FOR_INDEX)
    for wheel in wheels:
        if wheel not in for_pypi:  # Or the upload to PyPI would take an earlier run's.
            set_aside_like(folder / wheel.name)
    deliver(for_pypi, folder)
    say(
        f"cuwheel: {folder / FOR_INDEX} has all the files, for `cuwheel index` and {settings.index}"
    )
    if for_pypi[0] != sdist:
        say(
            f"cuwheel: upload those first, and then {folder / sdist.name} and any wheels beside "
            "it to PyPI; that sdist fetches the wheels which PyPI does not take"
        )
    return delivered
