"""Turn what a step observed into questions with answers, and ask those questions again.

A kept result holds for as long as every question gets the answer that it got then.
"""

import fnmatch
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from cuwheel._engine.files import FOLDER, MISSING, Files
from cuwheel._engine.library_search import Loader
from cuwheel._engine.recorder.log import Observations
from cuwheel._engine.stage import Stage
from cuwheel._engine.store import digest_of
from cuwheel._engine.tool_folders import ToolFolders

Answers = dict[str, Any]
"""For each kind of question, each subject's answer. Under ``absent``, the names by their folder."""

_SEPARATOR = "\0"  # Between the names in one subject, since no name can hold it.
_CHANGES = {
    "listing": "what {} holds has changed",
    "real path": "{} leads elsewhere",
    "library": "the loader finds another {}",
    "twins": "the date of {}, which has an identical twin, changed",
    "program": "PATH leads to another {}",
    "variable": "{} changed",
    "all variables": "a variable changed, and the script {} may read any",
    "processor": "the processor changed",
}


class Dependencies:
    """Answers questions about one plan's files and variables."""

    def __init__(
        self, stage: Stage, environment: Mapping[str, str], files: Files, tools: ToolFolders
    ) -> None:
        self._tools = tools
        self._loader = Loader(stage, environment)
        self._stage = stage
        self._environment = environment
        self._files = files
        self._path_folders = [os.path.normpath(each) for each in os.get_exec_path(environment)]
        self._answered: dict[tuple[str, str], str] = {}
        self._askers: dict[str, Callable[[str], str]] = {
            "listing": self._listing,
            "real path": self._real_path,
            "library": self._library,
            "twins": self._equal_dates,
            "program": self._program,
            "variable": self._variable,
            "all variables": self._all_variables,
            "processor": _processor,
        }

    def answers_for(self, seen: Observations) -> Answers:
        """Return the questions that a step asked, each with today's answer."""
        states = {name: self._files.state(name) for name in sorted(seen.found)}
        # PATH differs in every isolated build, so it counts by the programs that it leads to.
        programs = set()
        for name in (*seen.found, *seen.absent):
            folder, leaf = os.path.split(os.path.normpath(name))
            if (folder or ".") in self._path_folders:
                programs.add(leaf)
        subjects: dict[str, Iterable[str]] = {
            "listing": [_SEPARATOR.join((folder, pattern)) for folder, pattern in seen.listed],
            "real path": self._followed_links(seen),
            "library": seen.libraries,
            "twins": _twins(states),
            "program": programs | seen.searched_programs,
            "variable": seen.variables - {"PATH"},
            "all variables": sorted(seen.scripts)[:1],  # Every script gets the same answer.
            "processor": [""] if seen.asked_processor else [],
        }
        answers: Answers = {"file": states, "absent": self._by_folder(seen.absent)}
        for question, names in subjects.items():
            answers[question] = {name: self._ask(question, name) for name in sorted(names)}
        return answers

    def first_difference(self, answers: Answers) -> str | None:
        """Name something that a run depended on and that has changed since."""
        for name, then in answers["file"].items():
            now = self._files.state(name)
            if now != then:
                return f"{name} is gone" if now == MISSING else f"{name} changed"
        for folder, leaves in answers["absent"].items():
            new = self._files.first_present(folder, leaves)
            if new:
                return f"{new} is new"
        for question, change in _CHANGES.items():
            for subject, then in answers[question].items():
                if self._ask(question, subject) != then:
                    return change.format(subject.partition(_SEPARATOR)[0])
        return None

    def _ask(self, question: str, subject: str) -> str:
        """Return today's answer. It is remembered, unless a step may yet change the subject."""
        if (question, subject) not in self._answered or self._stage.is_in_work_dir(subject):
            self._answered[question, subject] = self._askers[question](subject)
        return self._answered[question, subject]

    def _by_folder(self, absent: Iterable[str]) -> dict[str, list[str]]:
        """Group absent names by their folder. An absent folder stands for all that is below it."""
        groups = defaultdict(set)
        for name in absent:
            folder, slash, leaf = name.rpartition("/")
            while folder and self._stands_for_its_content(folder):
                folder, slash, leaf = folder.rpartition("/")
            groups[folder + slash].add(leaf)
        return {folder: sorted(groups[folder]) for folder in sorted(groups)}

    def _stands_for_its_content(self, folder: str) -> bool:
        """Whether a folder is absent, and a step should run again as soon as it appears."""
        if os.path.normpath(folder) in self._path_folders:
            return False  # A folder on PATH may appear without any of the programs looked for.
        return not self._stage.is_in_work_dir(folder) and self._files.state(folder) == MISSING

    def _followed_links(self, seen: Observations) -> list[str]:
        """List the names whose real path matters.

        The real path of a name in the stage differs in every checkout, and most tools only compare
        it with another. So it counts only if the step also opened a file at that real place.
        """
        absolute = [name for name in seen.found if name.startswith("/")]
        followed = []
        for name in seen.resolved:
            real = os.path.realpath(self._stage.path(name))
            place = real if self._files.state(name) == FOLDER else os.path.dirname(real)
            if name.startswith("/") or any(each.startswith(f"{place}/") for each in absolute):
                followed.append(name)
        return followed

    def _real_path(self, name: str) -> str:
        return self._tools.as_given(os.path.realpath(self._stage.path(name)))

    def _listing(self, subject: str) -> str:
        folder, pattern = subject.split(_SEPARATOR)
        entries = (self._files.listing(folder) or frozenset()) - {"__pycache__"}
        return _digest(sorted(fnmatch.filter(entries, pattern)))

    def _library(self, name: str) -> str:
        return " ".join(self._loader.candidates(name))

    def _equal_dates(self, subject: str) -> str:
        """Say which twins have one date: "0 1 0" if the first and the third do."""
        dates = [self._files.date(name) for name in subject.split(_SEPARATOR)]
        return " ".join(str(dates.index(date)) for date in dates)

    def _program(self, name: str) -> str:
        """Return the first folder on PATH that holds a program, or "" if none does."""
        for folder in self._path_folders:
            path = self._stage.path(os.path.join(folder, name))
            if os.access(path, os.X_OK) and os.path.isfile(path):
                return self._real_path(folder) if os.path.isabs(folder) else folder
        return ""

    def _variable(self, name: str) -> str:
        if name not in self._environment:
            return ""
        # Only a digest, since a value may be a secret.
        return _digest([self._tools.named(self._environment[name])])

    def _all_variables(self, _: str) -> str:
        variables = self._environment.items()
        lines = sorted(f"{name}={value}" for name, value in variables if name != "PATH")
        return _digest(self._tools.named(line) for line in lines)


def _twins(states: Mapping[str, str]) -> list[str]:
    """Group the files of equal content. Under ``#pragma once``, gcc tells them apart by date."""
    by_content = defaultdict(list)
    for name, state in states.items():
        if state not in (MISSING, FOLDER, _EMPTY) and ".so" not in name:
            by_content[state].append(name)
    return [_SEPARATOR.join(names) for names in by_content.values() if len(names) > 1]


def _processor(_: str) -> str:
    first_core, _, _ = Path("/proc/cpuinfo").read_text().partition("\n\n")
    stable = ("model", "flags", "cache size", "Features", "CPU part")
    return _digest([line for line in first_core.splitlines() if line.startswith(stable)])


def _digest(words: Iterable[str]) -> str:
    return digest_of(os.fsencode(_SEPARATOR.join(words)))


_EMPTY = _digest([])
