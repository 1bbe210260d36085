"""Take each step from the cache or run it, several at once, in the order of their needs."""

import heapq
import queue
import signal
import threading
from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter

from cuwheel._core.console import say, warn
from cuwheel._core.engine.cache import StepCache
from cuwheel._core.engine.digests import KnownDigests
from cuwheel._core.engine.files import Files, file_clock
from cuwheel._core.engine.history import History
from cuwheel._core.engine.jobs import default_jobs
from cuwheel._core.engine.processes import Processes
from cuwheel._core.engine.stage import Stage
from cuwheel._core.engine.step import Outcome, Outcomes, Step, Trace
from cuwheel._core.engine.store import Store
from cuwheel._core.settings.model import Settings

_GRACE_SECONDS = 1


class Engine:
    def __init__(self, stage: Stage, settings: Settings) -> None:
        self.stage = stage
        self.store = Store(settings)
        self._digests = KnownDigests(self.store)
        self.files = Files(stage, self._digests)
        self.cache = StepCache(stage, self.store, self.files)
        self.processes = Processes(stage)
        self.jobs = settings.jobs

    def run(self, steps: Sequence[Step], *, quiet: bool = False) -> Outcomes:
        """Leave every step's outputs in the stage. ``quiet`` shows compilers' warnings only."""
        run = _Run(self, steps, quiet)
        try:
            run.to_the_end()
        except BaseException:
            run.stop()
            raise
        finally:
            if self.stage.root:
                History(self.stage.root, self.store, self.cache).record(run.entries)
            self._digests.save()
            self.store.keep_within_limit()
        return run.outcomes

    def explain(self, steps: Sequence[Step]) -> Iterator[tuple[Step, str | None]]:
        """Each step, with the reason why it would run, or None if the cache holds it."""
        history = History(self.stage.root or self.stage.folder, self.store, self.cache)
        by_name, needs = {step.name: step for step in steps}, _needs(steps)
        outcomes: dict[str, Outcome] = {}
        for name in TopologicalSorter(needs).static_order():
            step = by_name[name]
            if awaited := [by_name[each] for each in needs[name] if each not in outcomes]:
                yield step, f"after {awaited[0].title}"
                continue
            step = self.prepared(step, outcomes)
            if entry := self.cache.find(step):
                self.cache.restore(entry)
                outcomes[name] = Outcome(True, entry.facts["read"].keys())
            yield step, None if entry else self.stage.with_real_paths(history.why(step))

    def prepared(self, step: Step, outcomes: Outcomes) -> Step:
        step = step.refine(outcomes) if step.refine else step
        for name in (*step.outputs, *step.optional_outputs):
            self.stage.make_room_for(name)
        return step


def _needs(steps: Sequence[Step]) -> dict[str, list[str]]:
    makers = {output: step.name for step in steps for output in step.outputs}
    return {
        step.name: [makers[name] for name in (*step.inputs, *step.after) if name in makers]
        for step in steps
    }


class _Run:
    """One call of ``Engine.run``. Look-ups happen on the calling thread, misses on others."""

    def __init__(self, engine: Engine, steps: Sequence[Step], quiet: bool) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self.entries: dict[str, str] = {}
        self._engine = engine
        self._quiet = quiet
        self._steps = {step.name: step for step in steps}
        self._order = TopologicalSorter(_needs(steps))
        self._missed: list[tuple[int, str]] = []
        self._running: dict[str, threading.Thread] = {}
        self._ended: queue.SimpleQueue[tuple[Step, Trace | BaseException]] = queue.SimpleQueue()

    def to_the_end(self) -> None:
        self._order.prepare()
        while self._order.is_active():
            ready = sorted(self._order.get_ready(), key=lambda name: self._steps[name].rank)
            for name in ready:
                self._look_up(name)
                self._fill_free_slots()
            if not ready:
                self._fill_free_slots()
                step, result = self._ended.get()
                self._running.pop(step.name).join()
                if isinstance(result, BaseException):
                    raise result
                self._finish(step, Outcome(False, result.files_read), result.log)

    def stop(self) -> None:
        # SIGTERM first, so that compilers remove their temporary files.
        for how in (signal.SIGTERM, signal.SIGKILL):
            self._engine.processes.stop(how)
            for thread in self._running.values():
                thread.join(_GRACE_SECONDS)

    def _look_up(self, name: str) -> None:
        step = self._steps[name] = self._engine.prepared(self._steps[name], self.outcomes)
        if entry := self._engine.cache.find(step):
            self._engine.cache.restore(entry)
            self.entries[name] = entry.name
            self._finish(step, Outcome(True, entry.facts["read"].keys()), entry.facts["log"])
        else:
            heapq.heappush(self._missed, (step.rank, name))

    def _fill_free_slots(self) -> None:
        if self._missed and self._engine.jobs is None:
            self._engine.jobs = default_jobs()
        while self._missed and len(self._running) < (self._engine.jobs or 1):
            step = self._steps[heapq.heappop(self._missed)[1]]
            thread = threading.Thread(target=self._perform, args=(step,), daemon=True)
            thread.start()
            self._running[step.name] = thread

    def _perform(self, step: Step) -> None:
        engine = self._engine
        try:
            start = file_clock()
            trace = step.perform(step, engine.processes)
            if edited := engine.cache.edited_file(step, trace, start):
                warn(
                    f"{engine.stage.with_real_paths(edited)} changed during `{step.title}`, so that "
                    "result is not cached; build again to include the change"
                )
            elif trace.repeatable:
                self.entries[step.name] = engine.cache.keep(step, trace)
        except BaseException as error:
            self._ended.put((step, error))
        else:
            self._ended.put((step, trace))

    def _finish(self, step: Step, outcome: Outcome, log: str) -> None:
        self.outcomes[step.name] = outcome
        self._order.done(step.name)
        if not self._quiet:
            count = f"{len(self.outcomes)}/{len(self._steps)}"
            say(f"[{count}] {step.title}{' (cached)' if outcome.cached else ''}")
        if log.strip():
            say(self._engine.stage.with_real_paths(log.rstrip()))
