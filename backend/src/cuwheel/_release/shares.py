"""Divide a release's compiles into shares, in the same way on every machine."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cuwheel._engine.sharing import Task
from cuwheel._engine.step import Plan, Step
from cuwheel._planner.split_objects import HOST_HALF
from cuwheel._planner.target import Rank
from cuwheel._release.matrix import Cell
from cuwheel.errors import ProjectError

TIMES_FILE = "cuwheel-shard-times.json"
"""In the project's root, it has the seconds that each piece took in an earlier release."""


@dataclass
class Piece:
    """The compiles that must stay together: those of one source that may turn out to be equal."""

    name: str
    tasks: list[Task] = field(default_factory=list)
    guesses: dict[object, float] = field(default_factory=dict)
    """The estimated seconds of each compile. Those that are likely to be equal count once."""


def pieces_of(plans: Sequence[Plan], cells: Sequence[Cell]) -> list[Piece]:
    """Group the compiles of some plans. ``cells`` has each plan's cell."""
    pieces: dict[str, Piece] = {}
    for index, (plan, cell) in enumerate(zip(plans, cells, strict=True)):
        for step in plan.steps.values():
            if step.tool not in ("cc", "c++", "nvcc"):
                continue
            name = _piece_name(step, cell)
            piece = pieces.setdefault(name, Piece(name))
            piece.tasks.append(Task(index, step.name))
            # A module's own file reads Python's headers, and so is compiled for each Python.
            is_for_each = step.tool != "nvcc" and step.seconds > Rank.COMPILE.value
            python = cell.variant.python if is_for_each else None
            piece.guesses[step.title, python] = step.seconds * step.parts
    return list(pieces.values())


def shares_of(pieces: Sequence[Piece], count: int, times: Mapping[str, float]) -> list[list[Piece]]:
    """Deal the pieces out, the longest first, each to the share that has least so far."""
    guesses = {piece.name: sum(piece.guesses.values()) for piece in pieces}
    known = sorted(guesses.keys() & times.keys())
    # A new file is taken to be as much slower than its guess as the others were.
    scale = 1.0
    if known:
        scale = sum(times[name] for name in known) / sum(guesses[name] for name in known)
    seconds = {name: times.get(name, guess * scale) for name, guess in guesses.items()}
    shares: list[list[Piece]] = [[] for _ in range(count)]
    totals = [0.0] * count
    for piece in sorted(pieces, key=lambda piece: (-seconds[piece.name], piece.name)):
        least = totals.index(min(totals))
        shares[least].append(piece)
        totals[least] += seconds[piece.name]
    return shares


def plans_for(share: Sequence[Piece], plans: Sequence[Plan]) -> list[Plan]:
    """Return each plan with only a share's compiles, and the steps that those wait for."""
    index_of = {plan.stage: index for index, plan in enumerate(plans)}
    pending: list[Task] = []
    for piece in share:
        pending += piece.tasks
    chosen: set[Task] = set()
    while pending:
        task = pending.pop()
        if task not in chosen:
            chosen.add(task)
            plan = plans[task.plan]
            step = plan.steps[task.name]
            pending += [Task(task.plan, name) for name in plan.needs(step)]
            pending += [Task(index_of[other.stage], other.name) for other in step.after_others]
    parts = []
    for index, plan in enumerate(plans):
        steps = [step for name, step in plan.steps.items() if Task(index, name) in chosen]
        parts.append(Plan(plan.stage, steps, plan.environment, plan.c_compilers, plan.tool_folders))
    return parts


def recorded_times(root: Path) -> dict[str, float]:
    """Read the project's file of times, if it has one."""
    file = root / TIMES_FILE
    if not file.exists():
        return {}
    try:
        seconds = json.loads(file.read_bytes())["seconds"]
        return {name: max(float(value), 0.01) for name, value in seconds.items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ProjectError(
            f"{file} cannot be read: {error}", "delete it, or copy it anew"
        ) from None


def _piece_name(step: Step, cell: Cell) -> str:
    file = Path(step.name.removesuffix(HOST_HALF)).name
    if step.tool == "nvcc":  # Every PyTorch release's host half needs the first one's GPU code.
        return f"{cell.variant.machine} cu{cell.major} {file}"
    return f"{cell.variant.machine} {file} {step.subject}"
