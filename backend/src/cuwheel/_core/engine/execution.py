"""Look up, run and keep the single steps of one plan."""

from cuwheel._core.console import warn
from cuwheel._core.engine.cache import StepCache
from cuwheel._core.engine.digests import KnownDigests
from cuwheel._core.engine.files import Files, file_clock
from cuwheel._core.engine.history import History
from cuwheel._core.engine.processes import Processes
from cuwheel._core.engine.step import Outcome, Plan, Step, Trace
from cuwheel._core.engine.store import Store
from cuwheel.errors import CompileError


class Execution:
    """The state of one plan while it runs."""

    def __init__(self, plan: Plan, store: Store, digests: KnownDigests) -> None:
        self.plan = plan
        self.outcomes: dict[str, Outcome] = {}
        files = Files(plan.stage, digests)
        self.processes = Processes(plan.stage, plan.environment, files)
        self.cache = StepCache(plan, store, files)
        self._history = History(plan.stage.root, store, self.cache)
        self._entries: dict[str, str] = {}

    def earlier_error(self, name: str) -> CompileError | None:
        """Return the error of a step that this one needs, if one has failed."""
        for need in self.plan.needs(self.plan.steps[name]):
            if error := self.outcomes[need].error:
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
        self.cache.restore(entry)
        self._entries[step.name] = entry.name
        self.outcomes[step.name] = Outcome(cached=True, files_read=entry.facts["read"].keys())
        return str(entry.facts["log"])

    def perform(self, step: Step) -> Trace:
        """Run the step, and keep its result if it may be used again."""
        start = file_clock()
        trace = step.perform(step, self.processes)
        if edited := self.cache.edited_file(step, trace, start):
            warn(
                f"{self.plan.stage.with_real_paths(edited)} changed during `{step.title}`, so "
                "that result is not cached; build again to include the change"
            )
        elif trace.repeatable:
            self._entries[step.name] = self.cache.keep(step, trace)
        return trace

    def why(self, step: Step) -> str:
        """Say why the cache does not hold the step."""
        return self.plan.stage.with_real_paths(self._history.why(step))

    def close(self) -> None:
        """End the helper processes, and note which entries served this build."""
        self.processes.close()
        self._history.record(self._entries)
