"""Messages for the person who is watching."""

from cuwheel._console.credentials import without_credentials
from cuwheel._console.screen import screen

VERBOSE_VARIABLE = "CUWHEEL_VERBOSE"

given_warnings: list[str] = []
"""All that this process has warned of, for a hook to hand on to the release that calls it."""

_verbose = False


def say(text: str) -> None:
    """Print a line on standard error, without the credentials of any address in it."""
    screen.write(text)


def warn(text: str) -> None:
    """Print a warning."""
    given_warnings.append(without_credentials(text))
    say(f"cuwheel: warning: {text}")


def chatter(text: str) -> None:
    """Print what only ``-v`` shows, such as the output of a tool that has done its work."""
    if _verbose and text.strip():
        say(text.rstrip())


def is_verbose() -> bool:
    """Whether the user has asked for all the output."""
    return _verbose


def set_verbose(verbose: bool) -> None:
    """Follow ``-v`` or the setting ``verbose``. A hook or a command calls this at its start."""
    global _verbose
    _verbose = verbose
