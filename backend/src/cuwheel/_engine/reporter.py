"""Tell the user of the steps of one run."""

from collections.abc import Sequence

from cuwheel._console.messages import is_verbose, say
from cuwheel._console.progress import Progress
from cuwheel._engine.sharing import Task
from cuwheel._engine.step import Outcome, Step


class Reporter:
    """Prints a line and the tool's messages for each step that runs, and keeps the live lines."""

    def __init__(self, total: int, labels: Sequence[str], quiet: bool) -> None:
        self.progress = Progress("building", total, "steps")
        self._labels = labels
        self._quiet = quiet
        self._shown: set[str] = set()
        self._held_back: list[str] = []

    def started(self, task: Task, step: Step) -> None:
        """Note that a step's tool is running."""
        self.progress.start(task, self._title(task, step))

    def stopped(self, task: Task) -> None:
        """Note that it has ended, in whatever way."""
        self.progress.end(task)

    def finished(self, task: Task, step: Step, outcome: Outcome, messages: str) -> None:
        """Report a step's outcome. A cached one is news only with ``-v``."""
        self.progress.advance()
        if outcome.cached and not self._quiet and not is_verbose():
            if messages:
                self._held_back.append(messages)
            return
        lines = []
        if not self._quiet:
            note = ""
            if outcome.usage:
                note = f" ({outcome.usage.seconds:.1f} s)"
            elif outcome.cached:
                note = " (cached)"
            count = f"[{self.progress.done}/{self.progress.total}]"
            lines.append(f"{count} {self._title(task, step)}{note}")
        if messages:
            lines.append(messages)
            self._shown.add(messages)
        if lines:
            say("\n".join(lines))

    def mention_held_back(self) -> None:
        """Say that cached steps had messages, unless another plan's step has just shown them."""
        count = sum(messages not in self._shown for messages in self._held_back)
        if count:
            steps = "1 cached step" if count == 1 else f"{count} cached steps"
            say(f"cuwheel: {steps} had warnings or other messages; -C verbose=true shows them")

    def _title(self, task: Task, step: Step) -> str:
        label = self._labels[task.plan] if self._labels else ""
        return f"{label}: {step.title}" if label else step.title
