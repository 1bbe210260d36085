"""Take each step from the cache or run it, several at once, in the order of their needs."""

import queue
import signal
import threading
import time
from collections import Counter
from collections.abc import Hashable, Sequence
from graphlib import TopologicalSorter

from cuwheel._console.messages import say
from cuwheel._engine.costs import Costs
from cuwheel._engine.execution import Execution, Performed
from cuwheel._engine.job_queue import Job, JobQueue
from cuwheel._engine.jobs import Budget
from cuwheel._engine.reporter import Reporter
from cuwheel._engine.runner import Usage
from cuwheel._engine.sharing import SharedSteps, Task
from cuwheel._engine.step import KilledError, Outcome, Step
from cuwheel.errors import CompileError

_GRACE_SECONDS = 1

Endings = queue.SimpleQueue[tuple[Task | None, Performed | BaseException]]


class Scheduler:
    """One run of the engine. Look-ups happen on the calling thread, and misses on others."""

    def __init__(
        self,
        executions: Sequence[Execution],
        budget: Budget,
        costs: Costs,
        endings: Endings,
        reporter: Reporter,
        keep_going: bool,
    ) -> None:
        self._executions = executions
        self._budget = budget
        self._costs = costs
        self._endings = endings
        self._reporter = reporter
        self._keep_going = keep_going
        self._steps: dict[Task, Step] = {}
        needs: dict[Task, list[Task]] = {}
        index_of = {execution.plan.stage: index for index, execution in enumerate(executions)}
        for index, execution in enumerate(executions):
            for name, step in execution.plan.steps.items():
                task = Task(index, name)
                self._steps[task] = step
                needs[task] = [Task(index, need) for need in execution.plan.needs(step)]
                for other in step.after_others:
                    needs[task].append(Task(index_of[other.stage], other.name))
        self._order = TopologicalSorter(needs)
        self._jobs = self._estimate(needs)
        self._missed: JobQueue[Task] = JobQueue(budget, self._memory_of)
        self._shared = SharedSteps(executions)
        self._running: dict[Task, threading.Thread] = {}
        self._usages: dict[Task, Usage] = {}
        self._memory_after_kill: dict[Task, int] = {}
        self._waiting_by_kin: Counter[Hashable] = Counter()

    def run(self) -> None:
        """Return once every step has an outcome."""
        self._order.prepare()
        while self._order.is_active():
            ready = self._order.get_ready()
            for task in sorted(ready, key=lambda task: -self._jobs[task].chain):
                self._look_up(task)
                # Start misses at once, unless their number of threads or of waiting kin depends
                # on the look-ups that are still to come.
                if not self._missed.next_is_divisible and not self._has_waiting_kin():
                    self._fill_free_slots()
            if not ready:
                self._fill_free_slots()
                ended, result = self._endings.get()
                self._end(ended, result)

    def stop(self) -> None:
        """End the running tools: gently at first, so that they remove their temporary files."""
        for how in (signal.SIGTERM, signal.SIGKILL):
            for execution in self._executions:
                execution.processes.stop(how)
            deadline = time.monotonic() + _GRACE_SECONDS
            for thread in self._running.values():
                thread.join(max(0, deadline - time.monotonic()))

    def _estimate(self, needs: dict[Task, list[Task]]) -> dict[Task, Job]:
        """Return each step's cost, with that of the longest chain after it."""
        jobs: dict[Task, Job] = {}
        afterwards = dict.fromkeys(needs, 0.0)
        for task in reversed(list(TopologicalSorter(needs).static_order())):
            jobs[task] = self._job(self._steps[task], afterwards[task])
            for need in needs[task]:
                afterwards[need] = max(afterwards[need], jobs[task].chain)
        return jobs

    def _job(self, step: Step, afterwards: float) -> Job:
        return Job(self._costs.seconds(step), step.parts, step.threads, afterwards)

    def _memory_of(self, task: Task) -> int:
        return self._memory_after_kill.get(task) or self._costs.memory(self._steps[task])

    def _look_up(self, task: Task) -> None:
        execution = self._executions[task.plan]
        error = execution.earlier_error(task.name)
        if error:
            execution.outcomes[task.name] = Outcome(cached=False, error=error)
            self._finish(task, "")
            return
        step = execution.prepare(task.name)
        self._steps[task] = step
        self._jobs[task] = self._job(step, self._jobs[task].afterwards)  # It may be refined.
        log = execution.restore(step)
        if log is not None:
            self._finish(task, log)
        elif self._shared.claim(task, step):
            self._queue(task)

    def _queue(self, task: Task) -> None:
        self._missed.add(task, self._jobs[task])
        self._waiting_by_kin[self._steps[task].kin] += 1

    def _has_waiting_kin(self) -> bool:
        return any(count for kin, count in self._waiting_by_kin.items() if kin is not None)

    def _fill_free_slots(self) -> None:
        # Choose them all first, so that none counts another of them as waiting kin.
        starting = []
        while started := self._missed.start_next(time.monotonic()):
            starting.append(started)
            task, _ = started
            self._waiting_by_kin[self._steps[task].kin] -= 1
        for task, threads in starting:
            self._usages[task] = Usage(threads, self._waiting_by_kin[self._steps[task].kin])
            thread = threading.Thread(target=self._perform, args=[task], daemon=True)
            thread.start()
            self._running[task] = thread
            self._reporter.started(task, self._steps[task])

    def _perform(self, task: Task) -> None:
        usage = self._usages[task]
        start = time.monotonic()
        try:
            performed = self._executions[task.plan].perform(self._steps[task], usage)
        except BaseException as error:
            self._endings.put((task, error))
        else:
            usage.seconds = time.monotonic() - start
            self._endings.put((task, performed))

    def _end(self, task: Task | None, result: Performed | BaseException) -> None:
        if task is None:  # Some other work has failed.
            assert isinstance(result, BaseException)
            raise result
        self._running.pop(task).join()
        self._reporter.stopped(task)
        step = self._steps[task]
        usage = self._usages.pop(task)
        seconds = self._missed.end(task, time.monotonic())
        if isinstance(result, Performed):
            self._costs.add_seconds(step, seconds)
            self._costs.add_memory(step, usage.memory)
            log = result.report.log
            dependencies = result.dependencies
            outcome = Outcome(
                cached=False,
                files_read=result.report.files_read,
                answers=result.answers,
                usage=usage,
                entry=result.entry,
            )
        elif isinstance(result, KilledError) and self._try_again(task, usage):
            return
        elif self._keep_going and isinstance(result, CompileError):
            log = ""
            dependencies = None
            outcome = Outcome(cached=False, error=result)
        else:
            raise result
        self._executions[task.plan].outcomes[task.name] = outcome
        self._finish(task, log)
        for waiting in self._shared.release(task, dependencies):
            self._look_up(waiting)

    def _try_again(self, task: Task, usage: Usage) -> bool:
        """Queue a killed step with twice the memory, and then with all. False if it had all."""
        step = self._steps[task]
        allowed = self._memory_of(task)
        self._costs.add_memory(step, usage.memory)  # It needs that much at least.
        if allowed >= self._budget.memory or self._budget.threads == 1:
            return False
        if task in self._memory_after_kill:
            self._memory_after_kill[task] = self._budget.memory
        else:
            self._memory_after_kill[task] = 2 * max(allowed, usage.memory)
        say(f"cuwheel: `{step.title}` was killed; trying again with less beside it, to save memory")
        self._queue(task)
        return True

    def _finish(self, task: Task, log: str) -> None:
        execution = self._executions[task.plan]
        self._order.done(task)
        messages = execution.plan.stage.with_real_paths(log.rstrip())
        self._reporter.finished(task, self._steps[task], execution.outcomes[task.name], messages)
