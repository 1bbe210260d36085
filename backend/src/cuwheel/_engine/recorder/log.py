"""Read the notes that preload.c wrote, as what a step observed."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cuwheel._engine.library_search import LOADER_CACHE, Loader
from cuwheel._engine.stage import Stage

# What these hold is no input: processes, the kernel's settings and open descriptors.
_NO_FILES = ("/proc/", "/sys/", "/dev/fd/", "/dev/std")
# The loader reads these before any library can watch it.
_PRELOADS = "/etc/ld.so.preload"
_LOADER_VARIABLES = ("LD_AUDIT", "LD_PRELOAD")


@dataclass
class Observations:
    """All that a step asked of the world. Paths are names in the stage."""

    found: dict[str, str] = field(default_factory=dict)
    """Each file with the signature that it had then, if that is known, and each folder."""
    absent: set[str] = field(default_factory=set)
    listed: set[tuple[str, str]] = field(default_factory=set)
    """Each folder that was listed, with the pattern of the entries that mattered."""
    resolved: set[str] = field(default_factory=set)
    """The names whose real path it may have learned."""
    libraries: set[str] = field(default_factory=set)
    """The names that the loader has searched for."""
    searched_programs: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    scripts: set[str] = field(default_factory=set)
    """A script's interpreter takes all variables at once, so it may have read any."""
    asked_processor: bool = False
    created: set[str] = field(default_factory=set)
    """The files that it made, of which some may be gone again."""
    obstacle: str | None = None
    """Why the result cannot be used again, whatever stays the same."""

    def add(self, other: "Observations") -> None:
        """Take in what another program of the step observed."""
        for name, value in vars(other).items():
            if isinstance(value, set):
                getattr(self, name).update(value)
        self.found = other.found | self.found  # The earlier sight of a file shows a later edit.
        self.asked_processor |= other.asked_processor
        self.obstacle = self.obstacle or other.obstacle


class ToolHabits(NamedTuple):
    """What is known of some programs, by their names, that watching them cannot tell."""

    ignore_the_clock: Collection[str] = ()
    """They ask for the time of day, and their output does not hold it."""


class Note(NamedTuple):
    """One call that a program made. preload.c lists the actions."""

    action: str
    program: str
    kind: str
    """What lay there: ``f`` a file, ``d`` a folder, ``p`` a pipe, ``o`` other, ``-`` nothing."""
    signature: str
    name: str


def read_logs(
    paths: Sequence[str],
    program: str,
    stage: Stage,
    scratch: str,
    habits: ToolHabits,
    loader: Loader,
) -> Observations:
    """Return what ``program``, and all that it started, observed.

    Names that start with ``scratch`` are the step's own working files.
    """
    notes = read_notes(paths, stage)
    created = {note.name for note in notes if note.action == "w" and note.kind == "-"}
    seen = Observations(variables=set(_LOADER_VARIABLES), created=created)
    seen.obstacle = why_unwatched(notes, program, stage)
    seen.found[_PRELOADS] = ""
    for note in notes:
        match note.action:
            case "v":  # Read a variable.
                seen.variables.add(note.name)
            case "p":  # Searched PATH for a program.
                seen.searched_programs.add(note.name)
            case "i":  # Interprets a script.
                seen.scripts.add(note.name)
            case "t" if note.program not in habits.ignore_the_clock:
                seen.obstacle = f"{note.program} read the clock"
            case "n":
                seen.obstacle = f"{note.program} connected to another program"
            case "b":  # The loader searched for a library.
                seen.libraries.add(note.name)
            case "B" if loader.is_on_path(note.name):
                pass  # The loader's look at one place, which the library's "b" note covers.
            # Opened a path, probed it for a library, listed, resolved, executed or started it.
            case "o" | "B" | "l" | "r" | "x" | "S":
                if note.name == "/proc/cpuinfo":
                    seen.asked_processor = True
                elif note.name not in created and not _is_scratch(note, stage, scratch):
                    _add_path(seen, note)
    if seen.libraries:
        seen.variables.discard("LD_LIBRARY_PATH")
    else:  # This loader does not tell what it searches for, so all of its lists count.
        seen.variables.add("LD_LIBRARY_PATH")
        seen.found[LOADER_CACHE] = ""
    return seen


def read_notes(paths: Sequence[str], stage: Stage) -> list[Note]:
    """Return the notes in some logs, each once."""
    try:
        logs = [Path(path).read_bytes() for path in paths]
    except FileNotFoundError:
        return []  # The library removes a log that it could not finish.
    inside, above = f"{stage.folder}/", f"{stage.temporary}/"
    records = b"".join(logs).split(b"\0")[:-1]  # Each ends in a NUL.
    notes = []
    for record in dict.fromkeys(records):
        *fields, name = os.fsdecode(record).split("\t", 4)
        if f"{name}/".startswith(inside):
            name = name[len(inside) :].lstrip("/") or "."
        elif f"{name}/".startswith(above):
            name = os.path.relpath(name, stage.folder)
        notes.append(Note._make([*fields, name]))
    return notes


def why_unwatched(notes: list[Note], program: str, stage: Stage) -> str | None:
    """Name a program that ran without the library in it."""
    started = {note.signature for note in notes if note.action == "S"}
    if not any(note.action == "S" and _is_same(note.name, program, stage) for note in notes):
        return f"{program} cannot be watched; it may be linked statically"
    for note in notes:
        if note.action == "e":
            return f"{note.program} ran {note.name} with other variables, so it was not watched"
        if note.action == "W":
            return f"{note.program} called {note.name}, so the files that it found were not seen"
        if note.action == "S" and _is_written_in_go(stage.path(note.name)):
            return f"{note.name} cannot be watched; Go programs make system calls by themselves"
        # A program that was executed, and in which the library never noted its start.
        is_silent = note.action == "x" and note.kind == "f" and note.signature not in started
        if is_silent and os.access(stage.path(note.name), os.X_OK):
            return f"{note.name} cannot be watched; it may be linked statically"
    return None


def _is_written_in_go(program: str) -> bool:
    """Whether a program has the note with Go's build ID, which lies in its first page."""
    try:
        with open(program, "rb") as stream:
            return b"\4\0\0\0Go\0\0" in stream.read(4096)
    except OSError:
        return False  # A temporary program, such as one that the linker made.


def _is_same(name: str, other: str, stage: Stage) -> bool:
    return os.path.realpath(stage.path(name)) == os.path.realpath(stage.path(other))


def _is_scratch(note: Note, stage: Stage, scratch: str) -> bool:
    name = note.name
    if name.startswith(_NO_FILES):
        return True
    if not stage.is_in_work_dir(name):
        return False
    if name.startswith((scratch, stage.tools_temporary)):
        return True
    # A file here that the build did not announce is a tool's temporary one.
    return note.kind == "f" and not stage.owns(os.path.normpath(name))


def _add_path(seen: Observations, note: Note) -> None:
    if note.kind == "-":
        seen.absent.add(note.name)
    elif note.kind == "p":
        seen.obstacle = f"{note.program} read the pipe {note.name}"
    elif note.kind in "fd":
        seen.found.setdefault(note.name, note.signature if note.kind == "f" else "")
        if note.action == "l" and note.kind == "d":
            seen.listed.add((note.name, "*"))
        # "r" asks for the real path. A started program ("S") can find its own, and the descriptor
        # of a listed folder ("l") leads to one.
        if note.action in "rSl":
            seen.resolved.add(note.name)
