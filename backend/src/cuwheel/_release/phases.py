"""The first live line of a release: the phase that it is in, and those that are left."""

from enum import Enum


class Phase(Enum):
    """The parts of a release, in their order."""

    SDIST = "sdist"
    TOOLS = "tools"
    BUILD = "build"
    REPAIR = "repair"
    MERGE = "merge"
    TEST = "test"


def phase_title(phase: Phase, last: Phase) -> str:
    """Return words such as ``release: build; then repair, merge, test``."""
    phases = list(Phase)
    later = phases[phases.index(phase) + 1 : phases.index(last) + 1]
    if not later:
        return f"release: {phase.value}"
    return f"release: {phase.value}; then {', '.join(each.value for each in later)}"
