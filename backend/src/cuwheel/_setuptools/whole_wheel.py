"""Build a wheel: setuptools packs its Python files and metadata, and the engine its modules."""

import multiprocessing
import os
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cuwheel._build.build import local_toolchain
from cuwheel._build.ending import Order, carried_out
from cuwheel._build.packing import source_date
from cuwheel._console.messages import say
from cuwheel._console.screen import screen
from cuwheel._setuptools.hooks import Setuptools
from cuwheel._setuptools.own_code import may_write_sources
from cuwheel.errors import CuwheelError

_STDOUT, _STDERR = 1, 2


def build_wheel(setuptools: Setuptools, folder: Path, metadata_directory: str | None) -> str:
    """Write the project's wheel into a folder, and return its name."""
    source_date()  # Checked here, before setuptools and the compilers trip over a bad one.
    with ExitStack() as cleanup:
        scratch = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="cuwheel-"))

        def build_base_wheel() -> Path:
            return Path(scratch, setuptools.build("build_wheel", scratch, metadata_directory))

        if may_write_sources(setuptools.pyproject) or not _can_fork():
            base_wheel: Future[Path] = Future()
            base_wheel.set_result(build_base_wheel())
            project = setuptools.project
        else:
            # Beside the steps, setuptools adds little to a build that compiles nothing.
            project, _ = setuptools.read_project()
            printed = Path(scratch, "setuptools.log")
            base_wheel = cleanup.enter_context(_forked_call(build_base_wheel, printed))

        toolchain = local_toolchain(project)
        if toolchain.by_setuptools:
            from cuwheel._setuptools.other_systems import complete_wheel

            complete_wheel(project, toolchain, base_wheel.result(), folder)
            return base_wheel.result().name
        order = Order(
            project=project,
            toolchain=toolchain,
            base_wheel=base_wheel,
            folder=folder,
            private_among=_private_among,
        )
        with carried_out([order]) as (result,):
            draft = result.draft
        assert draft is not None  # The end of that block has written it.
        return draft.path.name


def _private_among(files: Collection[Path]) -> set[Path]:
    from cuwheel._setuptools.withheld import private_among  # This imports setuptools.

    return private_among(files)


def _can_fork() -> bool:
    """Whether this process may fork: it has no other thread, and is no worker of a process pool."""
    if sys.platform != "linux":
        return False
    return threading.active_count() == 1 and not multiprocessing.current_process().daemon


@contextmanager
def _forked_call(function: Callable[[], Path], printed: Path) -> Iterator[Future[Path]]:
    """Start the call in a forked process, and end that with the block if it still runs.

    On a terminal, its output waits until then in the file ``printed``.
    """
    context = multiprocessing.get_context("fork")
    receiving, sending = context.Pipe(duplex=False)
    future: Future[Path] = Future()

    # Straight to a terminal, the process's output would run into the live lines.
    is_held = screen.is_live and not screen.relayed_to

    def answer() -> None:
        if is_held:
            with printed.open("ab") as stream:
                os.dup2(stream.fileno(), _STDOUT)
                os.dup2(stream.fileno(), _STDERR)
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
        if printed.exists() and printed.stat().st_size:
            say(printed.read_text(errors="backslashreplace").rstrip())
