"""Where an error becomes a short message and an exit code, for the hooks and the command alike."""

from collections.abc import Iterator
from contextlib import contextmanager

from cuwheel._console import say
from cuwheel.errors import CuwheelError

_INTERRUPTED = 130


@contextmanager
def errors_as_messages() -> Iterator[None]:
    try:
        yield
    except (CuwheelError, OSError) as error:
        say(f"cuwheel: error: {error}")
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        say("cuwheel: interrupted")
        raise SystemExit(_INTERRUPTED) from None
