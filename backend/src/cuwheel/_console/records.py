"""How a hook marks its own output, for the ``cuwheel build`` that has started its frontend.

The frontend, pip, setuptools and the hook share one pipe. A record is a line of that pipe which
starts with a mark and a kind, so that it can be told from the others' chatter.
"""

from enum import Enum

SETTING = "--cuwheel-relayed-to"
"""The config setting that asks for records. Unlike a variable, no other build inherits it."""
TERMINAL, LOG = "terminal", "log"
"""Its values. Only a terminal wants the live lines."""
LINE_BREAK = "\x1f"
"""Stands between the live lines, which travel as one record."""

_MARK = "\x1e\x1e"


class Kind(Enum):
    """What a record holds."""

    MESSAGE = "m"
    ERROR = "e"
    LIVE_LINES = "l"


_KINDS = {kind.value: kind for kind in Kind}


def encoded(kind: Kind, text: str) -> str:
    """Return a record for each line of a text."""
    return "".join(f"{_MARK}{kind.value}{line}\n" for line in text.split("\n"))


def decoded(line: str) -> tuple[str, Kind | None, str]:
    """Split a line into what another program wrote, and the kind and text of any record."""
    theirs, _, record = line.partition(_MARK)
    kind = _KINDS.get(record[:1])
    if kind is None:
        return line, None, ""
    return theirs, kind, record[1:]
