"""Take each step from the cache or run it, several at once, in the order of their needs."""

import heapq
import queue
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from cuwheel._core.console import say
from cuwheel._core.engine.digests import KnownDigests
from cuwheel._core.engine.execution import Execution
from cuwheel._core.engine.jobs import default_jobs
from cuwheel._core.engine.step import Outcome, Outcomes, Plan, Report, Step
from cuwheel._core.engine.store import Store
from cuwheel.errors import CompileError

_GRACE_SECONDS = 1


class _Task(NamedTuple):
    """One step of one plan."""

    plan: int
    name: str


_Endings = queue.SimpleQueue[tuple[_Task | None, Report | BaseException]]


class Engine:
    """Runs plans with one cache and one budget of jobs."""

    def __init__(self, store: Store, jobs: int | None = None) -> None:
        self.store = store
        self._jobs = jobs
        self._digests = KnownDigests(store)
        self._endings = _Endings()

    def run(self, plan: Plan, *, quiet: bool = False, keep_going: bool = False) -> Outcomes:
        """Leave every step's outputs in the plan's stage.

        ``quiet`` shows the tools' warnings only. With ``keep_going``, a compile error ends only
        the steps that need the failed one, and is in their outcomes.
        """
        return self.run_together([plan], quiet=quiet, keep_going=keep_going)[0]

    def run_together(
        self, plans: Sequence[Plan], *, quiet: bool = False, keep_going: bool = False
    ) -> list[Outcomes]:
        """Run several plans at once. A step that they have in common runs for one of them."""
        executions = [Execution(plan, self.store, self._digests) for plan in plans]
        scheduler = _Scheduler(executions, self._jobs, self._endings, quiet, keep_going)
        try:
            scheduler.run()
        except BaseException:
            scheduler.stop()
            raise
        finally:
            self._endings = _Endings()
            for execution in executions:
                execution.close()
            self._digests.save()
            self.store.keep_within_limit()
        return [execution.outcomes for execution in executions]

    def abort_if_failed(self, other_work: Future[Any]) -> None:
        """Have the next run stop with the error of some other work, as soon as that fails."""
        endings = self._endings

        def notify(ended: Future[Any]) -> None:
            if error := ended.exception():
                endings.put((None, error))

        other_work.add_done_callback(notify)

    def explain(self, plan: Plan) -> Iterator[tuple[Step, str | None]]:
        """Yield each step with the reason why it would run, or None if the cache holds it."""
        execution = Execution(plan, self.store, self._digests)
        needs = {name: plan.needs(step) for name, step in plan.steps.items()}
        for name in TopologicalSorter(needs).static_order():
            awaited = [each for each in needs[name] if each not in execution.outcomes]
            if awaited:
                yield plan.steps[name], f"after {plan.steps[awaited[0]].title}"
                continue
            step = execution.prepare(name)
            is_cached = execution.restore(step) is not None
            yield step, None if is_cached else execution.why(step)


class _Scheduler:
    """One run of the engine. Look-ups happen on the calling thread, and misses on others."""

    def __init__(
        self,
        executions: Sequence[Execution],
        jobs: int | None,
        endings: _Endings,
        quiet: bool,
        keep_going: bool,
    ) -> None:
        self._executions = executions
        self._jobs = jobs
        self._endings = endings
        self._quiet = quiet
        self._keep_going = keep_going
        self._steps: dict[_Task, Step] = {}
        self._order: TopologicalSorter[_Task] = TopologicalSorter()
        for index, execution in enumerate(executions):
            for name, step in execution.plan.steps.items():
                self._steps[_Task(index, name)] = step
                needs = [_Task(index, need) for need in execution.plan.needs(step)]
                self._order.add(_Task(index, name), *needs)
        self._missed: list[tuple[int, _Task]] = []
        self._running: dict[_Task, threading.Thread] = {}
        self._keys: dict[_Task, str] = {}
        self._waiting_for_key: dict[str, list[_Task]] = {}
        self._finished = 0

    def run(self) -> None:
        """Return once every step has an outcome."""
        self._order.prepare()
        while self._order.is_active():
            ready = sorted(self._order.get_ready(), key=lambda task: self._steps[task].rank)
            for task in ready:
                self._look_up(task)
                self._fill_free_slots()
            if not ready:
                self._fill_free_slots()
                self._wait_for_one()

    def stop(self) -> None:
        """End the running tools: gently at first, so that they remove their temporary files."""
        for how in (signal.SIGTERM, signal.SIGKILL):
            for execution in self._executions:
                execution.processes.stop(how)
            for thread in self._running.values():
                thread.join(_GRACE_SECONDS)

    def _look_up(self, task: _Task) -> None:
        execution = self._executions[task.plan]
        if error := execution.earlier_error(task.name):
            execution.outcomes[task.name] = Outcome(cached=False, error=error)
            self._finish(task, "")
            return
        step = self._steps[task] = execution.prepare(task.name)
        log = execution.restore(step)
        if log is not None:
            self._finish(task, log)
            return
        key = execution.cache.key(step)
        if key in self._waiting_for_key:  # Another plan is at it, and its result may serve.
            self._waiting_for_key[key].append(task)
        else:
            self._keys[task] = key
            self._waiting_for_key[key] = []
            heapq.heappush(self._missed, (step.rank, task))

    def _fill_free_slots(self) -> None:
        while self._missed:
            self._jobs = self._jobs or default_jobs()
            if len(self._running) >= self._jobs:
                return
            _, task = heapq.heappop(self._missed)
            thread = threading.Thread(target=self._perform, args=(task,), daemon=True)
            thread.start()
            self._running[task] = thread

    def _perform(self, task: _Task) -> None:
        try:
            report = self._executions[task.plan].perform(self._steps[task])
        except BaseException as error:
            self._endings.put((task, error))
        else:
            self._endings.put((task, report))

    def _wait_for_one(self) -> None:
        task, result = self._endings.get()
        if isinstance(result, Report):
            outcome, log = Outcome(cached=False, files_read=result.files_read), result.log
        elif self._keep_going and isinstance(result, CompileError):
            outcome, log = Outcome(cached=False, error=result), ""
        else:
            raise result
        assert task is not None
        self._running.pop(task).join()
        self._executions[task.plan].outcomes[task.name] = outcome
        self._finish(task, log)
        for waiting in self._waiting_for_key.pop(self._keys.pop(task)):
            self._look_up(waiting)

    def _finish(self, task: _Task, log: str) -> None:
        execution = self._executions[task.plan]
        self._order.done(task)
        self._finished += 1
        if not self._quiet:
            note = " (cached)" if execution.outcomes[task.name].cached else ""
            say(f"[{self._finished}/{len(self._steps)}] {self._steps[task].title}{note}")
        if log.strip():
            say(execution.plan.stage.with_real_paths(log.rstrip()))
