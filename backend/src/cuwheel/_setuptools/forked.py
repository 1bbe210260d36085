"""Call a function in a forked process, so that it runs beside this one on another core."""

import multiprocessing
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from cuwheel.errors import CuwheelError


def can_fork() -> bool:
    """Whether this process may: it has no other thread, and is no worker of a process pool."""
    return threading.active_count() == 1 and not multiprocessing.current_process().daemon


@contextmanager
def forked_call(function: Callable[[], str]) -> Iterator[Future[str]]:
    """Start the call, and end it with the ``with`` block if it still runs."""
    context = multiprocessing.get_context("fork")
    receiving, sending = context.Pipe(duplex=False)
    future: Future[str] = Future()

    def answer() -> None:
        try:
            sending.send((function(), None))
        except (CuwheelError, OSError, SystemExit, KeyboardInterrupt) as error:
            sending.send((None, error))
        except Exception:
            sending.send((None, RuntimeError(traceback.format_exc())))

    def receive() -> None:
        try:
            result, error = receiving.recv()
        except EOFError:
            result, error = None, CuwheelError("setuptools was killed")
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)

    process = context.Process(target=answer)
    process.start()
    sending.close()
    threading.Thread(target=receive, daemon=True).start()
    try:
        yield future
    finally:
        if not future.done():
            process.terminate()
        process.join()
