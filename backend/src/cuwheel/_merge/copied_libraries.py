"""Finish what auditwheel has begun, so that a repaired wheel behaves as the plain one did.

That gives back the run paths and the OpenMP runtime's name, and adds each copy's licence.
"""

import glob
import hashlib
import posixpath
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from cuwheel._merge.library_licences import Origin, origin_of
from cuwheel._toolchain.patchelf import Patch
from cuwheel._wheelfile.binaries.elf import Linkage, entries_from_origin
from cuwheel._wheelfile.contents import Binaries, inspect_paths
from cuwheel._wheelfile.patching import patched
from cuwheel._wheelfile.rewrite import Draft

BUNDLED_LICENCES = "licenses/bundled"
"""The folder in ``.dist-info`` with the licences of others' code."""

_RENAMED = re.compile(r"([^.]+)-([0-9a-f]{8})(\..+)")  # As in libgomp-a34b3233.so.1.
# With two OpenMP runtimes in a process, the first binds the main thread to one core, and the
# second then sees no other core. If the copy keeps its usual name, the loader takes just one.
_OPENMP_RUNTIME = re.compile(r"lib(?:gomp|omp|iomp5)\.so")


class CopiedLibrary(NamedTuple):
    """A library that was copied into a wheel."""

    name: str
    origin: Origin | None

    def __str__(self) -> str:
        described = ""
        if self.origin and self.origin.description:
            described = f" ({self.origin.description})"
        if self.origin and self.origin.licences:
            return f"copied in {self.name}{described}, with its licence"
        return (
            f"warning: copied in {self.name}{described}, and found no licence for it; put that "
            "beside the library, or name it in `license-files`"
        )


def complete_repair(draft: Draft, before: Binaries, folders: Sequence[Path]) -> list[CopiedLibrary]:
    """Mend the draft of a repaired wheel. ``folders`` are those that the copies may be from."""
    after = draft.binaries()
    copied = []
    usual_names: dict[str, str] = {}
    for path in sorted(after.keys() - before.keys()):
        name = posixpath.basename(path)
        renamed = _RENAMED.fullmatch(name)
        if not renamed:  # It is one of the wheel's own programs, which auditwheel has moved.
            continue
        stem, start_of_hash, ending = renamed.groups()
        original = stem + ending
        source = _source_of(original, start_of_hash, folders)
        origin = origin_of(source) if source else None
        copied.append(CopiedLibrary(original, origin))
        if origin:
            _add_licences(draft, origin)
        if source and _OPENMP_RUNTIME.match(original):
            linkage = inspect_paths({name: source})[name].linkage
            usual_names[name] = linkage.soname if linkage and linkage.soname else original

    for path, binary in after.items():
        if binary.linkage is None:
            continue
        earlier = before[path].linkage if path in before else None
        patch = _patch(binary.linkage, earlier, usual_names)
        if patch.runs():
            draft.files[path] = patched(draft.files[path], patch, draft.spool, shown_as=path)
        folder, name = posixpath.split(path)
        if name in usual_names:
            draft.files[f"{folder}/{usual_names[name]}"] = draft.files.pop(path)
    return copied


def _patch(now: Linkage, earlier: Linkage | None, usual_names: dict[str, str]) -> Patch:
    """Return what is to change in one binary."""
    patch = Patch(soname=usual_names.get(now.soname, ""), inherited=now.inherited)
    for name in now.needed:
        if name in usual_names:
            patch.needed[name] = usual_names[name]
    # auditwheel drops each entry that leaves the wheel, though a dlopen may need it.
    earlier_run_path = earlier.run_path if earlier else ()
    kept = entries_from_origin([*earlier_run_path, *now.run_path])
    if kept != now.run_path:
        patch.run_path = kept
    return patch


def _source_of(name: str, start_of_hash: str, folders: Iterable[Path]) -> Path | None:
    """Find the file of which auditwheel has made a copy, by the hash in the copy's name."""
    for folder in folders:
        for file in sorted(folder.glob(f"{glob.escape(name.partition('.')[0])}.*")):
            if file.is_file():
                with file.open("rb") as stream:
                    digest = hashlib.file_digest(stream, "sha256").hexdigest()
                if digest.startswith(start_of_hash):
                    return file.resolve()
    return None


def _add_licences(draft: Draft, origin: Origin) -> None:
    texts: dict[str, bytes] = {}
    for file in origin.licences:
        text = file.read_bytes()
        if text in texts.values():
            continue
        name = file.name
        if name in texts:
            name = f"{len(texts)}-{name}"
        texts[name] = text
    for name, text in texts.items():
        draft.add(f"{draft.dist_info}/{BUNDLED_LICENCES}/{origin.name}/{name}", text)
