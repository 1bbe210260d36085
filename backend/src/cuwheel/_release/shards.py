"""Carry one share of a release's compiles to another machine, as a file of cache entries.

An entry holds all that its step read. So the release that takes it in uses it only if it fits.
"""

import json
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cuwheel import __version__
from cuwheel._build.ending import Result, planned
from cuwheel._build.step_labels import step_labels
from cuwheel._console.messages import say, warn
from cuwheel._engine import store as cache
from cuwheel._engine.step import Outcomes
from cuwheel._release.cell_build import CellBuild
from cuwheel._release.shares import (
    TIMES_FILE,
    Piece,
    pieces_of,
    plans_for,
    recorded_times,
    shares_of,
)

_FORMAT = 1
_MANIFEST = "shard.json"
_FILE_NAME = re.compile(r"shard-(\d+)-of-(\d+)\.zip")
_ENTRY_NAME = re.compile(r"runs/[0-9a-f]{2}/[0-9a-f]{62}/[0-9a-f]{64}")
_DAMAGE = (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error)


class Shard(NamedTuple):
    """One share's number, from 1 on, and how many there are."""

    number: int
    among: int

    def __str__(self) -> str:
        return f"{self.number}/{self.among}"


class TakenIn(NamedTuple):
    """A shard whose entries are in the cache now."""

    shard: Shard
    compiles: list[str]
    """Each compile's folder in the cache."""
    seconds: dict[str, float]


def run_shard(cells: Sequence[CellBuild], shard: Shard, root: Path, folder: Path) -> Path:
    """Run one share of the cells' compiles, and return the file that holds them."""
    with planned(cells) as builds:
        plans = []
        cell_of_each = []
        for cell, build in zip(cells, builds, strict=True):
            plans += [cell.adapted(plan) for plan in build.plans]
            cell_of_each += [cell.cell] * len(build.plans)
        pieces = pieces_of(plans, cell_of_each)
        shares = shares_of(pieces, shard.among, recorded_times(root))
        share = shares[shard.number - 1]
        say(f"cuwheel: shard {shard} has {len(share)} of the {len(pieces)} files to compile")
        engine = builds[0].engine
        outcomes = engine.run_together(plans_for(share, plans), labels=step_labels(builds))
    file = folder / f"shard-{shard.number}-of-{shard.among}.zip"
    _write(file, share, outcomes, engine.store)
    return file


def _write(
    file: Path, share: Sequence[Piece], outcomes: Sequence[Outcomes], store: cache.Store
) -> None:
    entries: set[str] = set()
    for of_plan in outcomes:
        entries.update(outcome.entry for outcome in of_plan.values() if outcome.entry)
    compiles: set[str] = set()
    seconds = {}
    for piece in share:
        own = [outcomes[task.plan][task.name] for task in piece.tasks]
        compiles.update(os.path.dirname(outcome.entry) for outcome in own if outcome.entry)
        usages = [outcome.usage for outcome in own if outcome.usage]
        if usages:
            seconds[piece.name] = round(sum(each.seconds * each.threads for each in usages), 1)
        if not all(outcome.entry for outcome in own):
            warn(f"{piece.name} cannot be cached, so the release will compile it again")
    manifest = {
        "format": _FORMAT,
        "cuwheel": __version__,
        "cache": cache.FORMAT,
        "compiles": sorted(compiles),
        "seconds": seconds,
    }
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".cuwheel-shard-", dir=file.parent) as drafts:
        draft = Path(drafts, "draft")
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr(_MANIFEST, json.dumps(manifest))
            for name in sorted(entries):
                content = store.read(name)
                if content is None:
                    warn("the share does not fit into the cache; raise `cache-size`")
                else:
                    archive.writestr(name, cache.sealed(name, content))
        draft.replace(file)


def take_in_shards(folder: Path, store: cache.Store) -> list[TakenIn]:
    """Put the entries of the shards below a folder into the cache, and warn of missing shards."""
    files = {}
    for file in sorted(folder.rglob("shard-*.zip")):
        named = _FILE_NAME.fullmatch(file.name)
        if named:
            files[file] = Shard(int(named[1]), int(named[2]))
    if not files:
        warn(f"{folder} holds no shard, so everything is compiled here")
    for among in sorted({shard.among for shard in files.values()}):
        numbers = {shard.number for shard in files.values() if shard.among == among}
        missing = [str(Shard(n, among)) for n in range(1, among + 1) if n not in numbers]
        if missing:
            warn(f"shard {', '.join(missing)} is missing, so its compiles run here")
    taken = []
    for file, shard in files.items():
        try:
            manifest = _take_in(file, store)
            if manifest is None:
                warn(f"shard {shard} is from another version of cuwheel, so its compiles run here")
            else:
                taken.append(TakenIn(shard, list(manifest["compiles"]), dict(manifest["seconds"])))
        except _DAMAGE as error:
            warn(f"shard {shard} is damaged, so its compiles run here: {file}: {error}")
    return taken


def _take_in(file: Path, store: cache.Store) -> dict[str, Any] | None:
    with zipfile.ZipFile(file) as archive:
        manifest: dict[str, Any] = json.loads(archive.read(_MANIFEST))
        formats = (manifest["format"], manifest["cache"])
        if formats != (_FORMAT, cache.FORMAT):
            return None
        for name in archive.namelist():
            if _ENTRY_NAME.fullmatch(name):
                content = cache.unsealed(name, archive.read(name))
                if content is None:
                    raise ValueError("an entry does not have its digest")
                store.write(name, bytes(content))
    return manifest


def report_on_shards(taken: Sequence[TakenIn], results: Sequence[Result], folder: Path) -> None:
    """Warn of each shard with unused compiles, and write the times for the next shares."""
    served: set[str] = set()
    ran_here: set[str] = set()
    for result in results:
        for of_plan in result.build.outcomes:
            for outcome in of_plan.values():
                cache_folder = os.path.dirname(outcome.entry)
                if outcome.cached:
                    served.add(cache_folder)
                else:
                    ran_here.add(cache_folder)
    seconds: dict[str, float] = {}
    for shard, compiles, own_seconds in taken:
        seconds |= own_seconds
        unused = [name for name in compiles if name in ran_here or name not in served]
        if unused:
            warn(
                f"shard {shard} is outdated: {len(unused)} of its {len(compiles)} compiles were "
                "for other sources, settings or tools, or for other builds than this release has"
            )
    if seconds:
        text = json.dumps({"format": _FORMAT, "seconds": seconds}, indent=1, sort_keys=True)
        try:
            (folder / TIMES_FILE).write_text(f"{text}\n")
        except OSError:
            return  # The shards' folder may be read-only.
        say(f"cuwheel: to even out the next shards, copy {folder / TIMES_FILE} into the project")
