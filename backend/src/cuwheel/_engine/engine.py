"""Run plans, or say which of their steps would run."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from graphlib import TopologicalSorter
from typing import Any

from cuwheel._console.screen import screen
from cuwheel._engine.costs import Costs
from cuwheel._engine.digests import KnownDigests
from cuwheel._engine.execution import Execution
from cuwheel._engine.jobs import budget_for
from cuwheel._engine.reasons import Cause, Reason
from cuwheel._engine.recorder.library import RecorderLibrary
from cuwheel._engine.reporter import Reporter
from cuwheel._engine.scheduler import Endings, Scheduler
from cuwheel._engine.step import Outcomes, Plan, Step
from cuwheel._engine.store import Store


class Engine:
    """Runs plans with one cache and one budget of jobs."""

    def __init__(self, store: Store, jobs: int | None = None) -> None:
        self.store = store
        self._jobs = jobs
        self._digests = KnownDigests(store)
        self._endings = Endings()

    def run(self, plan: Plan, *, quiet: bool = False, keep_going: bool = False) -> Outcomes:
        """Leave every step's outputs in the plan's stage.

        ``quiet`` shows the tools' warnings only. With ``keep_going``, a compile error ends only
        the steps that need the failed one, and is in their outcomes.
        """
        return self.run_together([plan], quiet=quiet, keep_going=keep_going)[0]

    def run_together(
        self,
        plans: Sequence[Plan],
        *,
        labels: Sequence[str] = (),
        quiet: bool = False,
        keep_going: bool = False,
    ) -> list[Outcomes]:
        """Run several plans in one budget. A step that they have in common runs for one of them.

        The first error stops them all. The cache keeps the steps that have ended. ``labels`` has a
        word for each plan, such as ``cu13``, which the user sees before its steps.
        """
        recorders: dict[tuple[str, ...], RecorderLibrary] = {}
        executions = []
        for plan in plans:
            compilers = tuple(plan.c_compilers)
            if compilers not in recorders:
                recorders[compilers] = RecorderLibrary(self.store, compilers)
            executions.append(Execution(plan, self.store, self._digests, recorders[compilers]))
        budget = budget_for(self._jobs)
        costs = Costs(self.store)
        reporter = Reporter(sum(len(plan.steps) for plan in plans), labels, quiet)
        scheduler = Scheduler(executions, budget, costs, self._endings, reporter, keep_going)
        try:
            with nullcontext() if quiet else screen.showing(reporter.progress.lines):
                scheduler.run()
        except BaseException:
            scheduler.stop()
            raise
        finally:
            self._endings = Endings()
            for execution in executions:
                execution.close()
            for recorder in recorders.values():
                recorder.close()
            costs.save()
            self._digests.save()
            self.store.keep_within_limit()
        reporter.mention_held_back()
        return [execution.outcomes for execution in executions]

    def abort_if_failed(self, other_work: Future[Any]) -> None:
        """Have the next run stop with the error of some other work, as soon as that fails."""
        endings = self._endings

        def notify(ended: Future[Any]) -> None:
            error = ended.exception()
            if error:
                endings.put((None, error))

        other_work.add_done_callback(notify)

    def explain(self, plan: Plan) -> Iterator[tuple[Step, Reason | None]]:
        """Yield each step with the reason why it would run, or None if the cache holds it.

        Plans that would run together must be explained in their order.
        """
        recorder = RecorderLibrary(self.store, plan.c_compilers)
        execution = Execution(plan, self.store, self._digests, recorder)
        needs = {name: plan.needs(step) for name, step in plan.steps.items()}
        for name in TopologicalSorter(needs).static_order():
            planned = plan.steps[name]
            awaited = [each for each in needs[name] if each not in execution.outcomes]
            if awaited:
                yield planned, Reason(Cause.WAITS, f"after {plan.steps[awaited[0]].title}")
                continue
            others = planned.after_others
            if not all(os.path.exists(other.stage.path(other.name)) for other in others):
                yield planned, Reason(Cause.WAITS, "after the steps that it shares")
                continue
            step = execution.prepare(name)
            is_cached = execution.restore(step) is not None
            yield step, None if is_cached else execution.why(step)
