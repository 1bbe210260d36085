"""List what is wrong with a wheel, briefly."""

from collections.abc import Sequence

_MAX_LISTED = 10


def format_faults(heading: str, faults: Sequence[object]) -> str:
    """Return a heading with the first few faults indented below it, and a count of the rest."""
    lines = [heading]
    for fault in faults[:_MAX_LISTED]:
        lines.append(str(fault))
    if len(faults) > _MAX_LISTED:
        lines.append(f"and {len(faults) - _MAX_LISTED} more")
    return "\n  ".join(lines)
