"""Keep ``$ORIGIN`` run paths pointing where they did, though the binaries move down."""

import posixpath
import re

from cuwheel._merge.input_wheels import InputWheel
from cuwheel._merge.merged_layout import MergedLayout
from cuwheel._toolchain.patchelf import Patch, find_patchelf
from cuwheel._wheelfile.output import Packed, Spool
from cuwheel._wheelfile.patching import patched
from cuwheel.errors import WheelError

_FROM_ORIGIN = re.compile(r"\$(?:ORIGIN|\{ORIGIN\})(/.*)?")


def relocate(wheel: InputWheel, path: str, layout: MergedLayout, spool: Spool) -> Packed:
    """Return the file for its new place, with its run path rewritten if the move would break it."""
    file = wheel.site_files[path]
    linkage = wheel.linkage(file)
    if linkage is None:
        return file
    old_folder = posixpath.dirname(path)
    new_folder = posixpath.dirname(layout.new_path(path, wheel.major) or path)

    def repointed(entry: str) -> str:
        """Return the entry that leads from the new folder to what `entry` led to."""
        target = _resolve_origin(old_folder, entry)
        if target is None:
            return entry
        return _origin_entry(new_folder, layout.new_path(target, wheel.major) or target)

    def leads_to(entry: str) -> str:
        """Return where an entry leads from the new folder."""
        return _resolve_origin(new_folder, entry) or entry

    for needed in linkage.needed:
        if leads_to(repointed(needed)) != leads_to(needed):
            raise WheelError(
                f"{wheel.path}: {path} loads {needed}, which it would not find after the move "
                f"to {new_folder}/",
                "link it by the library's soname, with a run path",
            )
    entries = _without_spare_entries(old_folder, linkage.run_path)
    reached = {leads_to(entry) for entry in linkage.run_path}
    broken = [entry for entry in entries if leads_to(repointed(entry)) not in reached]
    if not broken:
        return file
    if find_patchelf() is None:
        raise WheelError(
            f"{wheel.path}: {path} has the run path {broken[0]}, which leaves the package and "
            f"would break after the move to {new_folder}/",
            "install patchelf (pip install patchelf) and cuwheel rewrites it; or link with the "
            f"run path {repointed(broken[0])} as well",
        )
    run_path = tuple(repointed(entry) for entry in entries)
    patch = Patch(run_path=run_path, inherited=linkage.inherited)
    return patched(file, patch, spool, shown_as=f"{wheel.path}: {path}")


def check_shared_binaries(wheel: InputWheel, layout: MergedLayout) -> None:
    """Refuse a binary outside the packages that loads from inside them.

    It is installed once, so it cannot follow the choice of major.
    """
    for path, file in (*wheel.site_files.items(), *wheel.data_files.items()):
        linkage = wheel.linkage(file)
        if linkage is None or layout.new_path(path, wheel.major):
            continue
        for entry in (*linkage.run_path, *linkage.needed):
            target = _resolve_origin(posixpath.dirname(path), entry) or ""
            if layout.new_path(target.rpartition("site-packages/")[2], wheel.major):
                raise WheelError(
                    f"{wheel.path}: {file.member.name} is outside the package, and its run "
                    f"path {entry} leads to files that the merge keeps once for each major",
                    "move the binary into the package; start a program from a console script",
                )


def _resolve_origin(folder: str, entry: str) -> str | None:
    """Return where a ``$ORIGIN`` entry leads, relative to site-packages; None for any other."""
    match = _FROM_ORIGIN.fullmatch(entry)
    return posixpath.normpath(f"./{folder}{match[1] or ''}") if match else None


def _origin_entry(folder: str, target: str) -> str:
    """Return the ``$ORIGIN`` entry that leads from `folder` to `target`."""
    # Deep enough that no ".." of the target is lost at the root.
    root = "/site" * (target.count("..") + 1)
    way = posixpath.relpath(f"{root}/{target}", f"{root}/{folder}")
    return "$ORIGIN" if way == "." else f"$ORIGIN/{way}"


def _without_spare_entries(folder: str, run_path: tuple[str, ...]) -> list[str]:
    """Drop the entries that a build has added in advance, for the deeper place after a merge.

    From `folder`, such an entry leads to another entry's target, but above site-packages.
    """
    targets = {entry: _resolve_origin(folder, entry) or "" for entry in run_path}
    kept = []
    for entry, target in targets.items():
        inside = re.sub(r"^(\.\./)+", "", target)
        is_spare = target.startswith("../") and inside in targets.values()
        if not is_spare:
            kept.append(entry)
    return kept
