"""Make the files of the merged wheel's ``.dist-info``, except RECORD."""

import posixpath
from collections.abc import Iterable, Sequence
from email.message import Message

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from cuwheel import __version__
from cuwheel._merge.input_wheels import InputWheel, cuda_builds
from cuwheel._merge.merged_requirements import ByExtra, format_requirements
from cuwheel._merge.tags import Tags
from cuwheel._wheelfile import build_record
from cuwheel._wheelfile.merged_package import major_name
from cuwheel._wheelfile.output import Packed, Spool
from cuwheel.errors import WheelError

_REGENERATED = ("METADATA", "WHEEL", build_record.FILE_NAME)
_UNION_FIELDS = ("Classifier", "License-File", "Dynamic", "Import-Name", "Import-Namespace")
_FIRST_WITH_EXTRAS = "2.1"


def merge_dist_info(
    wheels: Sequence[InputWheel],
    name: str,
    version: Version,
    tags: Tags,
    groups: ByExtra,
    spool: Spool,
) -> dict[str, Packed]:
    """Return the files of the merged ``.dist-info``, by their paths in it."""
    files, licences = _carried_files(wheels)
    originals = [wheel.original.metadata for wheel in wheels]
    metadata = merge_metadata(originals, name, version, groups, licences)
    files["METADATA"] = spool.pack([metadata.encode()])
    files["WHEEL"] = spool.pack([_wheel_file(wheels, tags).encode()])
    builds = [wheel.build for wheel in cuda_builds(wheels)]
    files[build_record.FILE_NAME] = spool.pack([build_record.dump(builds)])
    return files


def merge_metadata(
    builds: Sequence[Message], name: str, version: Version, groups: ByExtra, licences: Iterable[str]
) -> str:
    """Return the text of the merged METADATA.

    A field that cannot be combined is taken from the newest build, which comes last. `licences`
    holds further ``License-File`` values.
    """

    def values(key: str) -> list[str]:
        """Return a field's distinct values in all builds, the newest build's first."""
        distinct = []
        for build in reversed(builds):
            for value in build.get_all(key, []):
                if value.strip() not in distinct:
                    distinct.append(value.strip())
        return distinct

    expressions = values("License-Expression")
    if len(expressions) > 1:
        expressions = [" AND ".join(f"({expression})" for expression in expressions)]
    formats = [_FIRST_WITH_EXTRAS, *values("Metadata-Version")]
    newest_format = max(formats, key=lambda text: (len(text), text))  # So 2.10 comes after 2.9.
    combined = {
        "Metadata-Version": [newest_format],
        "Name": [name],
        "Version": [str(version)],
        "Requires-Python": _common_pythons(values("Requires-Python")),
        "License-Expression": expressions,
    }
    for key in _UNION_FIELDS:
        combined[key] = values(key)
    if combined["License-File"]:
        combined["License-File"] += licences
    replaced = {key.lower() for key in (*combined, "Requires-Dist", "Provides-Extra")}
    headers = []
    for key, texts in combined.items():
        for value in texts:
            headers.append((key, value))
    for key, value in builds[-1].items():
        if key.lower() not in replaced:
            headers.append((key, value))
    description = builds[-1].get_payload()
    text = _format_headers([*headers, *format_requirements(groups)])
    return f"{text}\n{description}" if description else text


def _common_pythons(specifiers: list[str]) -> list[str]:
    """Combine ``Requires-Python`` values into one that allows only what all of them allow."""
    if len(specifiers) < 2:
        return specifiers
    try:
        clauses = {str(clause) for clause in SpecifierSet(",".join(specifiers))}
        return [",".join(sorted(clauses))]
    except InvalidSpecifier as error:
        raise WheelError(
            f"an input's Requires-Python is wrong: {error}", "correct it, and build again"
        ) from None


def _wheel_file(wheels: Sequence[InputWheel], tags: Tags) -> str:
    """Return the text of the merged WHEEL file."""
    all_pure = True
    for wheel in wheels:
        if wheel.original.wheel_file.get("Root-Is-Purelib", "").strip().lower() != "true":
            all_pure = False
    headers = [
        ("Wheel-Version", "1.0"),
        ("Generator", f"cuwheel ({__version__})"),
        ("Root-Is-Purelib", "true" if all_pure else "false"),
    ]
    if tags.build:
        headers.append(("Build", tags.build))
    for tag in tags.expanded():
        headers.append(("Tag", tag))
    return _format_headers(headers)


def _format_headers(headers: Iterable[tuple[str, str]]) -> str:
    return "".join(f"{key}: {value}\n" for key, value in headers)


def _carried_files(wheels: Sequence[InputWheel]) -> tuple[dict[str, Packed], list[str]]:
    """Return the files to copy, such as licences and SBOMs, and the renamed licences' names.

    The newest build's file keeps its name. One that differs from it becomes ``cu12.NAME``.
    """
    _check_entry_points(wheels)
    files: dict[str, Packed] = {}
    licences = []
    for wheel in reversed(wheels):
        for path, file in wheel.dist_info_files.items():
            if path in _REGENERATED:
                continue
            kept = files.setdefault(path, file)
            if kept.hash == file.hash:
                continue
            folder, name = posixpath.split(path)
            new_path = posixpath.join(folder, f"{major_name(wheel.major)}.{name}")
            if path != "entry_points.txt":
                files[new_path] = file
            if path.startswith("licenses/"):
                licences.append(new_path.removeprefix("licenses/"))
    return files, licences


def _check_entry_points(wheels: Sequence[InputWheel]) -> None:
    """Refuse wheels whose entry points differ, as only one set can be installed."""
    newest = _entry_points(wheels[-1])
    for wheel in wheels[:-1]:
        differing = _entry_points(wheel) ^ newest
        if differing:
            raise WheelError(
                f"entry_points.txt differs between {wheel.path} and {wheels[-1].path}: "
                f"{', '.join(sorted(differing))}",
                "give every build the same entry points, and let the code ask __cuda_major__",
            )


def _entry_points(wheel: InputWheel) -> set[str]:
    """Return the wheel's entry points as ``[section] name=value``, whatever their spacing."""
    entries = set()
    section = ""
    for raw_line in wheel.entry_points().splitlines():
        line = "".join(raw_line.split())
        if line.startswith("["):
            section = line
        elif line and not line.startswith(("#", ";")):
            entries.add(f"{section} {line}")
    return entries
