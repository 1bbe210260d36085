"""Turn one build's wheel into a manylinux wheel that names no folder of this machine."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.utils import parse_wheel_filename

from cuwheel._build.finished_binaries import inspect_members
from cuwheel._merge.repair import repair_wheel
from cuwheel._release.compiling import CellBuild
from cuwheel._release.logs import Log
from cuwheel._settings.flag_paths import PathRole, paths_with_role
from cuwheel._toolchain.portable_gcc import PortableGcc
from cuwheel._wheelfile.binaries.inspection import inspect_file
from cuwheel._wheelfile.output import Packed, Spool, file_chunks, write_wheel
from cuwheel._wheelfile.patchelf import find_patchelf
from cuwheel._wheelfile.record import read_record
from cuwheel._wheelfile.wheel import open_wheel
from cuwheel._wheelfile.zip_reader import Archive, ZipEntry
from cuwheel.errors import WheelError

_SYSTEM_FOLDERS = ("/usr/local/lib", "/usr/lib/{machine}-linux-gnu", "/usr/lib64", "/usr/lib")


def make_manylinux(build: CellBuild, gcc: PortableGcc, glibc: str, exclude: Sequence[str]) -> Path:
    """Repair a cell's wheel, and return it with the tag of the glibc that it was built against."""
    folder, machine = build.wheel.parent, gcc.machine
    if build.wheel.name.endswith("-any.whl"):
        return build.wheel
    with open_wheel(build.wheel) as wheel:
        binaries = inspect_members(wheel.archive, skipped=())
    # setuptools has named this machine in it. auditwheel would leave an old run path's text behind.
    tagged = _rewritten(build.wheel, f"linux_{machine}", folder / "tagged", build.log)
    platform = f"manylinux_{glibc.replace('.', '_')}_{machine}"
    if not binaries:  # A CPU build may leave every module out, and auditwheel refuses that.
        return _rewritten(tagged, platform, folder / "manylinux", None)
    folders: list[str] = []
    for binary in binaries.values():
        if binary.linkage:
            folders += [entry for entry in binary.linkage.run_path if entry.startswith("/")]
    search = f"--ldpaths={os.pathsep.join([*folders, *_library_dirs(build, gcc)])}"
    try:
        repaired = repair_wheel(tagged, folder / "repaired", exclude, [search])
    except WheelError as error:
        hint = "add that library's folder to `library-dirs`, or leave it out with --exclude"
        raise WheelError(error.message, hint if "be located" in error.message else "") from None
    platforms = " ".join(tag.platform for tag in parse_wheel_filename(repaired.name)[3])
    needed = min(map(int, re.findall(r"manylinux_2_(\d+)", platforms)))
    if needed > int(glibc.partition(".")[2]):
        raise WheelError(
            f"a binary in it needs the libraries of manylinux_2_{needed}, not of glibc {glibc}",
            "rebuild the prebuilt libraries that it links or holds on an older system, or choose "
            "a later --manylinux",
        )
    return _rewritten(repaired, platform, folder / "manylinux", build.log)


def _library_dirs(build: CellBuild, gcc: PortableGcc) -> Iterator[str]:
    """Yield where to find the libraries to copy in. gcc's own, such as libgomp, are portable."""
    for options in build.project.all_options():
        in_flags = paths_with_role(options.link_flags, PathRole.LIBRARY_FOLDER)
        yield from (str(build.project.root / each) for each in (*options.library_dirs, *in_flags))
    yield from map(str, (gcc.runtime_dir, gcc.prefix / "lib", gcc.sysroot / "lib64"))
    yield from (folder.format(machine=gcc.machine) for folder in _SYSTEM_FOLDERS)


def _rewritten(path: Path, platform: str, folder: Path, log: Log | None) -> Path:
    """Copy a wheel with another platform tag. Given a log, also drop absolute run paths."""
    output = folder / f"{path.stem.rpartition('-')[0]}-{platform}.whl"
    folder.mkdir()
    with open_wheel(path) as wheel, tempfile.TemporaryDirectory(dir=folder) as scratch:
        archive, record, info = (
            wheel.archive,
            f"{wheel.dist_info}/RECORD",
            f"{wheel.dist_info}/WHEEL",
        )
        spool = Spool(Path(scratch), archive.members[info].modified)
        rows = read_record(archive, record)
        files = {}
        for name, member in archive.members.items():
            if name != record:
                patched = log and _with_relative_run_path(archive, member, spool, log)
                files[name] = patched or Packed(member, rows[name].hash, archive)
        lines = [x for x in archive.read_text(info).splitlines() if x and not x.startswith("Tag:")]
        lines += sorted(f"Tag: {tag}" for tag in parse_wheel_filename(output.name)[3])
        files[info] = spool.pack(["".join(f"{line}\n" for line in lines).encode()])
        write_wheel(output, files, wheel.dist_info, spool)
    return output


def _with_relative_run_path(
    archive: Archive, member: ZipEntry, spool: Spool, log: Log
) -> Packed | None:
    """Return a binary with only the ``$ORIGIN`` entries of its run path, if it has others."""
    binary = inspect_file(archive.chunks(member), lambda: archive.chunks(member))
    linkage = binary.linkage if binary else None
    if linkage is None:
        return None
    if absolute := [name for name in linkage.needed if name.startswith("/")]:
        raise WheelError(
            f"{member.name} loads {absolute[0]} by its path on this machine",
            "give that library a soname, or link it with `libraries` and `library-dirs`",
        )
    kept = [entry for entry in linkage.run_path if entry.startswith(("$ORIGIN", "${ORIGIN}"))]
    if len(kept) == len(linkage.run_path):
        return None
    file = spool.folder / "binary"
    file.write_bytes(archive.read(member.name))
    patchelf = find_patchelf() or "patchelf"
    keep_kind = ["--force-rpath"] if linkage.inherited else []
    # Setting a run path overwrites the old one's text. Removing one does not.
    log.run("patchelf", [patchelf, *keep_kind, "--set-rpath", ":".join(kept), file])
    if not kept:
        log.run("patchelf", [patchelf, "--remove-rpath", file])
    return spool.pack(file_chunks(file), executable=member.executable)
