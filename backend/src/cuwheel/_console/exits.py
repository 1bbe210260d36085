"""Where an error becomes a short message and an exit code, for the hooks and the command alike."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cuwheel._console.records import Kind
from cuwheel._console.screen import screen
from cuwheel.errors import CuwheelError

_INTERRUPTED = 130


@contextmanager
def errors_as_messages() -> Iterator[None]:
    """End the process with one short message on an error that the user can put right."""
    # Compilers run in process groups of their own, so a signal to ours must be passed on.
    earlier = {}
    if threading.current_thread() is threading.main_thread():
        for number in _stop_signals():
            earlier[number] = signal.signal(number, signal.default_int_handler)
    try:
        yield
    except (CuwheelError, OSError) as error:
        screen.clear()
        screen.write(f"cuwheel: error: {error}", Kind.ERROR)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        screen.clear()
        screen.write("cuwheel: interrupted", Kind.ERROR)
        raise SystemExit(_INTERRUPTED) from None
    finally:
        for number, handler in earlier.items():
            if handler is not None:
                signal.signal(number, handler)


def _stop_signals() -> Iterator[signal.Signals]:
    yield signal.SIGTERM
    # Windows has no SIGHUP, and under nohup it must stay ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        yield signal.SIGHUP
