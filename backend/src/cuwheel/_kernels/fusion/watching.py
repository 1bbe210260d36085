"""Watch the Python that runs during a trace, as a debugger does."""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from cuwheel._kernels.fusion.attributes import AttributeReads
from cuwheel._kernels.fusion.fusion_error import FusionError
from cuwheel._kernels.fusion.instructions import holds_stand_in
from cuwheel._kernels.fusion.questions import Questions, place_of
from cuwheel._kernels.runtime import _torch_private

_Hook = Callable[[FrameType, str, Any], Any]

# The rest of these libraries looks at a stand-in only to hand the call over, or to pass it on.
_WATCHED_IN_LIBRARIES = ("torch", _torch_private.PYTREE_MODULE, "functools", "copy")

_this_thread = threading.local()


class _Watcher:
    """The hooks for ``sys.settrace``, and what they have found."""

    def __init__(self, reads: AttributeReads) -> None:
        self.reads = reads
        self.refusal: FusionError | None = None
        self.caught: FusionError | None = None
        """The error to raise if the function ends well, although a stand-in made a step fail."""
        self.generators: set[FrameType] = set()
        """They may go on after the trace, and must not ask for instructions then."""
        self._running: dict[FrameType, Questions] = {}
        self._last_error: BaseException | None = None
        self._is_importing = False

    def on_call(self, frame: FrameType, _event: str, _argument: object) -> _Hook | None:
        """Return the hook for a frame that starts, or None if it is of no interest."""
        module = str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        if self._is_importing or package == "cuwheel":
            return None
        if module in ("importlib._bootstrap", "_frozen_importlib"):
            self._is_importing = True
            return self._on_import_event
        if package == "torch":
            self.reads.note_method_of_torch(frame)
            is_type_test = frame.f_code.co_name in _torch_private.TYPE_TESTS
            if module not in _WATCHED_IN_LIBRARIES and not is_type_test:
                return None
        elif _is_standard(package, frame) and module != "collections":  # UserDict has attributes.
            if module not in _WATCHED_IN_LIBRARIES:
                return None
        else:
            self.reads.note_function(frame)
        self._running[frame] = Questions(frame)
        frame.f_trace = self._on_event
        frame.f_trace_opcodes = True
        if frame.f_code.co_flags & inspect.CO_GENERATOR:
            self.generators.add(frame)
        return self._on_event

    def _on_import_event(self, _frame: FrameType, event: str, _argument: object) -> _Hook:
        if event == "return":
            self._is_importing = False
        return self._on_import_event

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> _Hook:
        questions = self._running.get(frame)
        if questions is None:  # A generator keeps its hook, also if an import resumes it.
            return self._on_event
        # An error is kept for the end, since the function could catch one that is raised here.
        if event == "opcode" and self.refusal is None:
            self.refusal = questions.refusal(frame)
        elif event == "exception":
            _, error, _ = argument
            if error is not self._last_error:  # Each frame that it passes reports it again.
                self._last_error = error
                if self.caught is None and questions.is_caused_by_stand_in(frame, error):
                    self.caught = _caught_error(error, frame)
        elif event == "return":
            del self._running[frame]
            if holds_stand_in(argument):
                self._tell_caller(frame)
        return self._on_event

    def _tell_caller(self, frame: FrameType) -> None:
        """Tell the nearest watched caller that it gets a stand-in, as from a property."""
        caller = frame.f_back
        while caller is not None and caller not in self._running:
            caller = caller.f_back
        if caller is not None:
            self._running[caller].note_stand_in_result(caller)


@contextmanager
def watched(reads: AttributeReads) -> Iterator[None]:
    """Refuse, at the end of the block, what only seemed to work on stand-ins. Fill in ``reads``."""
    watcher = _Watcher(reads)
    outer = current_reads()
    earlier = sys.gettrace()
    _allow_instruction_events()
    _this_thread.reads = reads
    sys.settrace(watcher.on_call)
    try:
        yield
    finally:
        for frame in watcher.generators:
            frame.f_trace = None
            frame.f_trace_opcodes = False
        sys.settrace(earlier)
        _this_thread.reads = outer
        if watcher.refusal is not None:  # Any other error may come from the wrong branch.
            raise watcher.refusal
    if watcher.caught is not None:
        raise watcher.caught


def current_reads() -> AttributeReads | None:
    """Return what the trace that this thread is in has read so far."""
    return getattr(_this_thread, "reads", None)


def _allow_instruction_events() -> None:
    """Python 3.12 reports no instruction unless some frame has asked for that beforehand.

    It must be one that never runs: 3.12.3 crashes at such a frame in a thread that has no hook.
    """
    never_started: Any = (each for each in range(0))
    never_started.gi_frame.f_trace_opcodes = True


def _is_standard(package: str, frame: FrameType) -> bool:
    """Whether the code is the standard library's, and no file of the user's with such a name."""
    file = frame.f_code.co_filename
    return package in sys.stdlib_module_names and file.startswith(("<", sys.base_prefix))


def _caught_error(error: BaseException, frame: FrameType) -> FusionError:
    refusal = FusionError(
        f"a fused function caught an error that the real arguments may not raise "
        f"({place_of(frame)}): {getattr(error, 'message', error)}",
        "remove the try, and write a function for each case",
    )
    refusal.__cause__ = error
    return refusal
