"""Call a function in a forked process, so that it runs beside this one on another core."""

import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import NoReturn, Self

from cuwheel.errors import CuwheelError


class ForkedCall:
    """A call that starts at once. Leaving the ``with`` block ends it if it still runs."""

    def __init__(self, function: Callable[[], str]) -> None:
        reading, writing = os.pipe()
        sys.stdout.flush()  # Or both processes would print what waits in the buffer.
        self._process = os.fork()
        if self._process == 0:
            _answer(function, writing)
        os.close(writing)
        self._answer: Future[str] = Future()
        threading.Thread(target=self._receive, args=(reading,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._answer.done():
            os.kill(self._process, signal.SIGTERM)
        os.waitpid(self._process, 0)

    def result(self) -> str:
        """Wait for the function, and return or raise what it did."""
        return self._answer.result()

    def on_failure(self, callback: Callable[[BaseException], None]) -> None:
        """Have the function's error passed to ``callback``, as soon as there is one."""

        def notify(answer: Future[str]) -> None:
            if error := answer.exception():
                callback(error)

        self._answer.add_done_callback(notify)

    def _receive(self, descriptor: int) -> None:
        with open(descriptor, "rb") as pipe:
            data = pipe.read()
        answer = pickle.loads(data) if data else CuwheelError("setuptools was killed")
        if isinstance(answer, BaseException):
            self._answer.set_exception(answer)
        else:
            self._answer.set_result(answer)


def _answer(function: Callable[[], str], descriptor: int) -> NoReturn:
    answer: object
    try:
        try:
            answer = function()
        except (CuwheelError, OSError, SystemExit, KeyboardInterrupt) as error:
            answer = error
        except Exception:
            answer = RuntimeError(traceback.format_exc())
        sys.stdout.flush()
        with open(descriptor, "wb") as pipe:
            pickle.dump(answer, pipe)
    finally:
        os._exit(0)  # The parent's clean-up, such as removing its folders, must not run here.
