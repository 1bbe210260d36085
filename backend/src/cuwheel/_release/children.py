"""See that no program which a release has started, or which those have started, outlives it.

They stay in the release's process group, so that they can ask for a passphrase, and so that a
signal to that group ends them too.
"""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple, TypeVar

from cuwheel._console.progress import working

_T = TypeVar("_T")
_R = TypeVar("_R")
_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 3


class _Process(NamedTuple):
    pid: int
    parent: int
    name: str


@contextlib.contextmanager
def leaving_no_children() -> Iterator[None]:
    """At the end, stop all that is still running."""
    prctl = ctypes.CDLL(None).prctl
    # A program whose parent has ended then becomes our child, and so can still be found.
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield
    finally:
        stop_children()
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def stop_children() -> None:
    """Ask every program below this process to end, and kill those that do not."""
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        deadline = time.monotonic() + _GRACE_SECONDS
        signalled: set[int] = set()
        running = _descendants()
        while running and time.monotonic() < deadline:
            for pid in running - signalled:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal_number)
            signalled |= running
            time.sleep(0.02)
            running = _descendants()


def _descendants() -> set[int]:
    processes = list(_running_processes())
    family = [os.getpid()]
    for parent in family:  # The list grows on the way.
        for process in processes:
            # sccache's server is meant to stay, and other builds may be using it.
            if process.parent == parent and process.name != "sccache":
                family.append(process.pid)
    return set(family[1:])


def _running_processes() -> Iterator[_Process]:
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            status = (folder / "stat").read_text(errors="replace")
        except OSError:
            continue  # It has just ended.
        # The line starts "PID (NAME) STATE PARENT", and NAME may hold parentheses.
        name, _, fields = status.partition("(")[2].rpartition(")")
        state, parent = fields.split()[:2]
        if state != "Z":  # A zombie has ended already.
            yield _Process(int(folder.name), int(parent), name)


def side_by_side(title: str, work: Callable[[_T], _R], items: Sequence[_T], jobs: int) -> list[_R]:
    """Work on some wheels side by side, with a bar. After a failure, no more of them start."""
    with working(title, len(items), "wheels") as progress:

        def counted(item: _T) -> _R:
            result = work(item)
            progress.advance()
            return result

        return _in_threads(counted, items, jobs)


def _in_threads(work: Callable[[_T], _R], items: Iterable[_T], jobs: int) -> list[_R]:
    pool = ThreadPoolExecutor(jobs)
    futures: list[Future[_R]] = []
    try:
        for item in items:
            futures.append(pool.submit(work, item))
        wait(futures, return_when=FIRST_EXCEPTION)
        pool.shutdown(wait=False, cancel_futures=True)
        wait([future for future in futures if not future.cancelled()])
    except KeyboardInterrupt:
        pool.shutdown(wait=False, cancel_futures=True)
        # Only this thread gets the signal, and the others may go on to start another program.
        while any(future.running() for future in futures):
            stop_children()
            time.sleep(0.05)
        raise
    finally:
        pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]
