"""Tell, at the end of a long build, which files took the time and what it went into."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from cuwheel._engine.step import Outcomes, Plan

LONG_BUILD_SECONDS = 60
_SHOWN = 5
_LEAST_SHARE = 0.05


@dataclass
class _Total:
    """All the runs of one step, as for several PyTorch releases or CUDA majors."""

    runs: int = 0
    seconds: float = 0
    phases: Counter[str] = field(default_factory=Counter)
    files_read: int = 0


def slowest_steps(plans: Sequence[Plan], outcomes: Sequence[Outcomes]) -> list[str]:
    """Return a line for each of the steps that ran longest."""
    totals: dict[str, _Total] = {}
    for plan, of_plan in zip(plans, outcomes, strict=True):
        for name, outcome in of_plan.items():
            if outcome.usage is None:
                continue
            total = totals.setdefault(plan.steps[name].title, _Total())
            total.runs += 1
            total.seconds += outcome.usage.seconds
            total.phases.update(outcome.usage.phases)
            total.files_read = max(total.files_read, len(outcome.files_read))
    slowest = sorted(totals, key=lambda title: totals[title].seconds, reverse=True)
    return [_line(title, totals[title]) for title in slowest[:_SHOWN]]


def _line(title: str, total: _Total) -> str:
    facts = []
    for phase, seconds in total.phases.most_common():
        share = seconds / total.phases.total()
        if share >= _LEAST_SHARE:
            facts.append(f"{phase} {share:.0%}")
    if total.files_read > 1:
        facts.append(f"{total.files_read} files read")
    line = f"{total.seconds:7.1f} s  {title}"
    if total.runs > 1:
        line += f", {total.runs} times"
    return f"{line} ({', '.join(facts)})" if facts else line
