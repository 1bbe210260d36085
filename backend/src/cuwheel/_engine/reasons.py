"""Why a step would run."""

from enum import Enum
from typing import NamedTuple


class Cause(Enum):
    """The kinds of reason, with their names in ``cuwheel plan --json``."""

    NEW = "new"
    """The cache knows no earlier run to compare it with."""
    WAITS = "waits"
    """A step that it needs would run."""
    DIFFERS = "differs"
    """Something is not as in its last run, or that run could not be kept."""
    NO_CACHE = "no-cache"
    """setuptools or PyTorch runs it, in every build."""


class Reason(NamedTuple):
    """A cause, and the words for it."""

    cause: Cause
    text: str


NOT_IN_THE_CACHE = Reason(Cause.NEW, "not in the cache")
