"""One piece of evidence of the CUDA major that a binary belongs to."""

from enum import Enum, auto
from typing import NamedTuple


class MarkOrigin(Enum):
    """The part of a binary that a mark was found in."""

    LIBRARY = auto()
    """The name of a shared library that it loads, or its own."""
    RUNTIME = auto()
    GPU_CODE = auto()


class Mark(NamedTuple):
    """A trace that only the majors from `oldest` to `newest` can have left. None is no bound."""

    source: MarkOrigin
    oldest: int | None
    newest: int | None
    fact: str
    """Completes a sentence that starts with the file's name."""
    library: str = ""
    """The linker's name of the library that it loads, such as ``cublas``."""

    def fits(self, major: int) -> bool:
        """Whether this major can have left the mark."""
        if self.oldest and major < self.oldest:
            return False
        return not self.newest or major <= self.newest

    def __str__(self) -> str:
        if self.oldest == self.newest:
            return f"{self.fact}, which is of CUDA {self.oldest}"
        if self.newest is None:
            return f"{self.fact}, which is of CUDA {self.oldest} or later"
        if self.oldest is None:
            return f"{self.fact}, which is of CUDA {self.newest} or earlier"
        return f"{self.fact}, which is of CUDA {self.oldest} to {self.newest}"
