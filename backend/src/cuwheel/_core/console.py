"""Messages for the person who is watching."""

import sys


def say(text: str) -> None:
    # One write, so that lines from parallel steps never interleave.
    sys.stderr.write(f"{text}\n")
    sys.stderr.flush()


def warn(text: str) -> None:
    say(f"cuwheel: warning: {text}")
