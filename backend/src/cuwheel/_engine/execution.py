"""Look up, run and keep the single steps of one plan."""

from collections.abc import Collection
from typing import NamedTuple

from cuwheel._console.messages import say, warn
from cuwheel._engine.cache import StepCache
from cuwheel._engine.dependencies import Answers
from cuwheel._engine.digests import KnownDigests
from cuwheel._engine.files import Files, file_clock
from cuwheel._engine.history import History
from cuwheel._engine.processes import Processes
from cuwheel._engine.reasons import Reason
from cuwheel._engine.recorder.library import RecorderLibrary
from cuwheel._engine.runner import Runner, Usage
from cuwheel._engine.step import Outcome, Plan, Report, Step
from cuwheel._engine.store import Store
from cuwheel.errors import CompileError


class Performed(NamedTuple):
    """What came of running a step."""

    report: Report
    dependencies: Collection[str] | None = None
    """Every file that it read. None if its result was not kept."""
    answers: Answers | None = None
    """What it depended on. None if its result was not kept."""
    entry: str = ""


class Execution:
    """The state of one plan while it runs."""

    def __init__(
        self, plan: Plan, store: Store, digests: KnownDigests, recorder: RecorderLibrary
    ) -> None:
        self.plan = plan
        self.outcomes: dict[str, Outcome] = {}
        self.processes = Processes(plan.stage, plan.environment)
        self.keeps_results = store.usable
        self.files = Files(plan.stage, digests)
        self.cache = StepCache(plan, store, self.files)
        self._recorder = recorder
        self._history = History(plan.stage.root, store, self.cache)

    def earlier_error(self, name: str) -> CompileError | None:
        """Return the error of a step that this one needs, if one has failed."""
        for need in self.plan.needs(self.plan.steps[name]):
            error = self.outcomes[need].error
            if error:
                return error
        return None

    def prepare(self, name: str) -> Step:
        """Return the final form of a step whose needs are met, with room for its outputs."""
        step = self.plan.steps[name]
        if step.refine:
            step = step.refine(self.outcomes)
        for output in (*step.outputs, *step.optional_outputs):
            self.plan.stage.make_room_for(output)
        return step

    def restore(self, step: Step) -> str | None:
        """Take the step's outputs from the cache and return its log, or None on a miss."""
        entry = self.cache.find(step)
        if entry is None:
            return None
        report = self.cache.restore(entry)
        self._history.note_entry(step, entry.name)
        self.outcomes[step.name] = Outcome(
            cached=True,
            files_read=report.files_read,
            answers=entry.facts["answers"],
            entry=entry.name,
        )
        return report.log

    def perform(self, step: Step, usage: Usage) -> Performed:
        """Run the step, and keep its result if it may be used again."""
        start = file_clock()
        runner = Runner(
            self.processes, self.files, self._recorder, step.name, self.keeps_results, usage
        )
        report = step.perform(step, runner)
        if not self.keeps_results:
            return Performed(report)
        seen = runner.seen
        shown = self.plan.stage.with_real_paths
        for name in step.inputs:
            seen.found.setdefault(name, "")
        if seen.obstacle:
            self._history.note_obstacle(step, seen.obstacle)
            say(f"cuwheel: `{step.title}` is not cached: {shown(seen.obstacle)}")
            return Performed(report)
        edited = self.cache.edited_file(seen, start)
        if edited:
            warn(
                f"{shown(edited)} changed during `{step.title}`, so that result is not cached; "
                "build again to include the change"
            )
            return Performed(report)
        answers = self.cache.dependencies.answers_for(seen)
        by_products = self.plan.by_products(step, seen.created)
        entry = self.cache.keep(step, answers, report, by_products)
        self._history.note_entry(step, entry)
        return Performed(report, list(seen.found), answers, entry)

    def why(self, step: Step) -> Reason:
        """Say why the cache does not hold the step."""
        cause, text = self._history.why(step)
        return Reason(cause, self.plan.stage.with_real_paths(text))

    def close(self) -> None:
        """End the helper processes, and note which entries served this build."""
        self.processes.close()
        self._history.save()
