"""Messages for the person who is watching."""

import sys


def say(text: str) -> None:
    """Print a line on standard error."""
    # One write, so that lines from parallel steps never interleave.
    sys.stderr.write(f"{text}\n")
    sys.stderr.flush()


def warn(text: str) -> None:
    """Print a warning."""
    say(f"cuwheel: warning: {text}")
