"""Merge the wheels of several CUDA majors into one."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import Version

from cuwheel._merge.check import CheckReport, check_wheel, format_report
from cuwheel._merge.dist_info import merge_dist_info
from cuwheel._merge.freezing import pyinstaller_hooks
from cuwheel._merge.input_majors import folder_spelling, name_without_cuda, version_without_cuda
from cuwheel._merge.input_wheels import InputPath, InputWheel, open_inputs, verify_inputs
from cuwheel._merge.merged_layout import MergedLayout, choose_layout
from cuwheel._merge.merged_requirements import (
    MergedRequirements,
    merge_requirements,
    rename_self_references,
)
from cuwheel._merge.relocation import check_shared_binaries, relocate
from cuwheel._merge.selector import selector_sources
from cuwheel._merge.stubs import module_stub, stub_files
from cuwheel._merge.tags import merge_tags
from cuwheel._settings.model import CPU
from cuwheel._wheelfile.faults import format_faults
from cuwheel._wheelfile.output import Packed, Spool, write_wheel
from cuwheel._wheelfile.wheel import Wheel
from cuwheel.errors import WheelError


class MergeResult(NamedTuple):
    """A merged wheel's path and distribution name, and its inputs by major."""

    path: Path
    name: str
    inputs: dict[int, Path]
    split_extras: list[str]
    """The extras that now exist once for each major; "" for the plain requirements."""


def merge_wheels(
    inputs: Sequence[InputPath],
    folder: Path,
    *,
    name: str | None = None,
    packages: Sequence[str] = (),
) -> MergeResult:
    """Merge the inputs into one wheel in `folder`.

    `name` is the merged distribution's name, by default the inputs' own. `packages` holds the
    dotted names of the packages that get a selector, by default all.
    """
    with open_inputs(inputs) as by_major:
        originals = list(by_major.values())
        name = _merged_name(originals, name)
        version = _merged_version(originals)
        tags = merge_tags(originals)
        stem = f"{folder_spelling(name)}-{version}"
        dist_info = f"{stem}.dist-info"
        output = folder / f"{stem}-{tags}.whl"
        _check_output(output, originals)

        wheels = verify_inputs(by_major)
        layout = choose_layout(wheels, name, packages)
        requirements = _merged_requirements(wheels, name)
        files = _shared_files(wheels, layout, f"{stem}.data")

        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".cuwheel-merge-", dir=folder) as scratch:
            # The inputs' own date, so that the same inputs always give the same bytes.
            modified = max(wheel.dist_info_files["METADATA"].member.modified for wheel in wheels)
            spool = Spool(Path(scratch), modified, compress=False)
            info = merge_dist_info(wheels, name, version, tags, requirements.groups, spool)
            for path, file in info.items():
                files[f"{dist_info}/{path}"] = file
            files.update(_moved_files(wheels, layout, spool))
            selectors = selector_sources(wheels, layout, name, requirements.groups)
            files.update(_generated_files(wheels, layout, selectors, version, spool))
            hooks = pyinstaller_hooks(wheels, layout, folder_spelling(name), dist_info)
            for path, text in hooks.items():
                files[path] = spool.pack([text.encode()])
            write_wheel(output, files, dist_info, spool)
    input_paths = {wheel.major: wheel.path for wheel in wheels}
    return MergeResult(output, name, input_paths, split_extras=requirements.split)


def merge_and_check(
    inputs: Sequence[InputPath],
    folder: Path,
    *,
    output_dir: Path,
    name: str | None = None,
    packages: Sequence[str] = (),
) -> tuple[MergeResult, CheckReport]:
    """Merge as `merge_wheels` does, and refuse a result that fails ``cuwheel check``.

    `folder` is a scratch folder, so the error names the wheel as it would be in `output_dir`.
    """
    merged = merge_wheels(inputs, folder, name=name, packages=packages)
    report = check_wheel(merged.path)
    if not report.ok:
        hint = "see that each build holds the whole package" if report.missing else ""
        raise WheelError(format_report(output_dir / merged.path.name, report), hint)
    return merged, report


def _merged_requirements(wheels: Sequence[InputWheel], name: str) -> MergedRequirements:
    """Merge the builds' requirements. The CPU build has no extra, so its own always hold."""
    groups = {}
    for wheel in wheels:
        groups[wheel.major] = rename_self_references(wheel.requirements, wheel.original.name, name)
    of_cpu = groups.pop(CPU, {}).get("", [])
    for own in groups.values():
        own[""] += [each for each in of_cpu if each not in own[""]]
    return merge_requirements(groups, name)


def _moved_files(
    wheels: Sequence[InputWheel], layout: MergedLayout, spool: Spool
) -> dict[str, Packed]:
    """Return the builds' files by their new places, such as ``demo/cu12/core.py``."""
    files = {}
    for wheel in wheels:
        for path in wheel.site_files:
            new_path = layout.new_path(path, wheel.major)
            if new_path:
                files[new_path] = relocate(wheel, path, layout, spool)
    return files


def _generated_files(
    wheels: Sequence[InputWheel],
    layout: MergedLayout,
    selectors: Mapping[str, bytes],
    version: Version,
    spool: Spool,
) -> dict[str, Packed]:
    """Return what stands in the places that the builds have left: selectors, versions and stubs."""
    sources = dict(selectors)
    packages = list(layout.packages)
    if layout.home and layout.home not in packages:
        packages.append(layout.home)
        sources[f"{layout.home}/__init__.py"] = b'"""The builds for each CUDA major."""\n'
    files = {path: spool.pack([source]) for path, source in sources.items()}
    for package in packages:
        files[f"{package}/_version.py"] = _version_file(package, wheels, version, spool)
        files.update(stub_files(package, wheels, spool))
    for module in layout.modules:
        files[f"{module}.pyi"] = module_stub(module, wheels, spool)
    return files


def _merged_name(wheels: Sequence[Wheel], name: str | None) -> str:
    """Return `name` if it is given and valid, or else the name that the wheels share."""
    if name is None:
        names = [wheel.name for wheel in wheels]
        if len({canonicalize_name(each) for each in names}) > 1:
            raise WheelError(
                f"the distributions have different names: {', '.join(names)}",
                f"name the merged one, as in --name {name_without_cuda(wheels[-1].name)}",
            )
        return wheels[-1].name
    try:
        canonicalize_name(name, validate=True)
    except InvalidName:
        raise WheelError(
            f"--name {name!r} is no valid distribution name",
            "use letters and digits, with '-', '_' or '.' between them",
        ) from None
    return name


def _merged_version(wheels: Sequence[Wheel]) -> Version:
    """Return the version that the wheels share, apart from a suffix such as ``+cu12``."""
    versions = [version_without_cuda(wheel.version) for wheel in wheels]
    if len(set(versions)) > 1:
        listing = "".join(f"\n  {wheel.version}  {wheel.path}" for wheel in wheels)
        raise WheelError(
            f"the wheels have different versions:{listing}",
            "build them all from one commit; only a mark such as +cu12 may differ",
        )
    return versions[-1]


def _check_output(output: Path, wheels: Sequence[Wheel]) -> None:
    """Refuse an output whose folder is a file, or that would replace an input."""
    if output.parent.exists() and not output.parent.is_dir():
        raise WheelError(f"{output.parent} is a file", "give -o the folder for the merged wheel")
    for wheel in wheels:
        if output.exists() and output.samefile(wheel.path):
            raise WheelError(
                f"the merged wheel would replace its input {wheel.path}", "give -o another folder"
            )


def _shared_files(
    wheels: Sequence[InputWheel], layout: MergedLayout, data_folder: str
) -> dict[str, Packed]:
    """Return the files outside the merged packages, which must be the same in every input."""
    *older, newest = wheels
    shared = _files_outside(newest, layout, data_folder)
    for wheel in older:
        own = _files_outside(wheel, layout, data_folder)
        faults = _differences(own, wheel.major, shared, newest.major)
        if faults:
            raise WheelError(
                format_faults("files outside the package must be the same in every input:", faults),
                "move them into a package (a folder with an __init__.py, named by --package if "
                "you use that), where each major keeps its own",
            )
    return shared


def _files_outside(wheel: InputWheel, layout: MergedLayout, data_folder: str) -> dict[str, Packed]:
    """Return the files of one input that keep their places."""
    check_shared_binaries(wheel, layout)
    files = {}
    for path, file in wheel.site_files.items():
        if path in layout.staying or not layout.new_path(path, wheel.major):
            files[path] = file
    for path, file in wheel.data_files.items():
        files[f"{data_folder}/{path}"] = file
    return files


def _differences(
    older: Mapping[str, Packed], older_major: int, newer: Mapping[str, Packed], newer_major: int
) -> list[str]:
    """Describe each file that is in only one of two wheels, or differs between them."""
    lines = []
    for path in sorted(older.keys() | newer.keys()):
        if path not in older or path not in newer:
            major = older_major if path in older else newer_major
            lines.append(f"{path} is in the {_label(major)} wheel only")
        elif older[path].hash != newer[path].hash:
            lines.append(f"{path} differs between {_label(older_major)} and {_label(newer_major)}")
    return lines


def _label(major: int) -> str:
    return "CPU" if major == CPU else f"CUDA {major}"


def _version_file(
    package: str, wheels: Sequence[InputWheel], version: Version, spool: Spool
) -> Packed:
    """Return the inputs' own ``_version.py`` if they agree on one, or else a new one."""
    files = [wheel.site_files.get(f"{package}/_version.py") for wheel in wheels]
    newest = files[-1]
    if newest and all(file and file.hash == newest.hash for file in files):
        return newest
    return spool.pack([f'__version__ = "{version}"\n'.encode()])
