"""Where an error becomes a short message and an exit code, for the hooks and the command alike."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cuwheel._core.console import say
from cuwheel.errors import CuwheelError

_INTERRUPTED = 130


@contextmanager
def errors_as_messages() -> Iterator[None]:
    """End the process with one short message on an error that the user can put right."""
    # Compilers run in process groups of their own, so a signal to ours must be passed on.
    on_main_thread = threading.current_thread() is threading.main_thread()
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler) if on_main_thread else None
    try:
        yield
    except (CuwheelError, OSError) as error:
        say(f"cuwheel: error: {error}")
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        say("cuwheel: interrupted")
        raise SystemExit(_INTERRUPTED) from None
    finally:
        if earlier is not None:
            signal.signal(signal.SIGTERM, earlier)
