"""The engine, driven directly. Its steps here are Python functions, so no compiler is needed."""

import contextlib
import resource
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

from cuwheel._engine import costs, engine
from cuwheel._engine.engine import Engine
from cuwheel._engine.jobs import Budget
from cuwheel._engine.stage import open_stage
from cuwheel._engine.step import KilledError, Plan, Report, Step
from cuwheel._engine.store import Store
from cuwheel.errors import CompileError

A, B, BOTH = ".cuwheel/a", ".cuwheel/b", ".cuwheel/both"


class Workshop:
    """A project folder and a cache, with a note of every step that really ran."""

    def __init__(self, folder):
        self.root, self.cache, self.ran = folder / "project", folder / "cache", []
        self.root.mkdir()
        self.write(a="1", b="2")

    def write(self, **files):
        for name, text in files.items():
            (self.root / name).write_text(text)
        time.sleep(0.02)  # A step that starts in the same tick cannot know which text it read.

    def engine(self, jobs=2):
        return Engine(Store(self.cache, 10**9), jobs)

    def joining(self, output, *inputs, also_reads=(), first=lambda: None):
        def perform(step, runner):
            first()
            self.ran.append(output)
            stage = runner.stage
            text = "".join(map(runner.read_text, (*inputs, *also_reads)))
            Path(stage.path(output)).write_text(text)
            return Report()

        return Step("join", output, ("join",), perform, inputs, (output,))

    def chain(self):
        return [self.joining(BOTH, A, B), self.joining(A, "a"), self.joining(B, "b")]

    def run(self, steps, output=BOTH, jobs=2, **options):
        self.ran.clear()
        with open_stage(self.root) as stage:
            self.outcomes = self.engine(jobs).run(Plan(stage, steps, {}), quiet=True, **options)
            return stage.read_text(output)


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path)


def fail():
    raise CompileError("no good")


def test_steps_run_in_the_order_of_their_needs_and_then_only_where_something_changed(shop):
    assert shop.run(shop.chain()) == "12"
    assert shop.ran[-1] == BOTH
    assert len(shop.ran) == 3
    assert shop.run(shop.chain()) == "12"
    assert shop.ran == []
    shop.write(b="3")
    assert shop.run(shop.chain()) == "13"
    assert shop.ran == [B, BOTH]
    shop.write(b="2")
    assert shop.run(shop.chain()) == "12"
    assert shop.ran == []


def test_a_file_that_a_step_turns_out_to_read_joins_its_key(shop):
    steps = [shop.joining(BOTH, "a", also_reads=("b",))]
    shop.run(steps)
    shop.write(b="9")
    with open_stage(shop.root) as stage:
        reasons = [why and why.text for _, why in shop.engine().explain(Plan(stage, steps, {}))]
    assert reasons == ["b changed"]
    assert shop.run(steps) == "19"


def test_steps_run_side_by_side(shop):
    meeting = threading.Barrier(2, timeout=30)
    steps = [shop.joining(A, "a", first=meeting.wait), shop.joining(B, "b", first=meeting.wait)]
    assert shop.run(steps, A) == "1"


def test_an_error_ends_the_run_or_only_the_steps_that_need_the_failed_one(shop):
    steps = [shop.joining(BOTH, A, B), shop.joining(A, "a", first=fail), shop.joining(B, "b")]
    assert shop.run(steps, B, keep_going=True) == "2"
    errors = {name: each.error and each.error.message for name, each in shop.outcomes.items()}
    assert errors == {A: "no good", B: None, BOTH: "no good"}
    assert shop.ran == [B]
    with pytest.raises(CompileError, match="no good"):
        shop.run(steps)


def test_two_plans_share_the_steps_that_see_the_same_files(shop):
    mounted = ".cuwheel/tool"
    steps = [shop.joining(A, "a"), shop.joining(B, "a", also_reads=(mounted,))]
    with open_stage(shop.root) as one, open_stage(shop.root) as two:
        one.mount("tool", shop.root / "a")
        two.mount("tool", shop.root / "b")
        shop.engine().run_together([Plan(one, steps, {}), Plan(two, steps, {})], quiet=True)
        texts = [stage.read_text(name) for stage in (one, two) for name in (A, B)]
    assert texts == ["1", "11", "1", "12"]
    assert sorted(shop.ran) == [A, B, B]


def test_plans_share_one_budget_and_run_a_step_that_they_have_in_common_once(shop):
    running, counts, lock = [], [], threading.Lock()

    def count():
        with lock:
            running.append(None)
            counts.append(len(running))
        time.sleep(0.02)
        running.pop()

    with contextlib.ExitStack() as stack:
        plans = []
        for number in range(8):
            own = shop.joining(f"{B}{number}", "b", first=count)
            steps = [shop.joining(A, "a", first=count), own]
            plans.append(Plan(stack.enter_context(open_stage(shop.root)), steps, {}))
        shop.engine(jobs=3).run_together(plans, quiet=True)
        assert [plan.stage.read_text(A) for plan in plans] == ["1"] * 8
    assert shop.ran.count(A) == 1
    assert len(shop.ran) == 9
    assert max(counts) <= 3


def test_once_a_shared_step_is_seen_to_differ_its_forms_run_side_by_side_each_once(shop):
    """As for three Pythons and two majors, whose commands are equal and whose headers are not."""
    shop.write(c="3")
    meeting = threading.Barrier(2, timeout=30)
    step = shop.joining(
        A, "a", also_reads=(".cuwheel/header",), first=lambda: shop.ran and meeting.wait()
    )
    with contextlib.ExitStack() as stack:
        stages = [stack.enter_context(open_stage(shop.root)) for _ in range(6)]
        for stage, header in zip(stages, "aabbcc", strict=True):
            stage.mount("header", shop.root / header)
        shop.engine(jobs=6).run_together([Plan(each, [step], {}) for each in stages], quiet=True)
        assert [stage.read_text(A) for stage in stages] == ["11", "11", "12", "12", "13", "13"]
    assert len(shop.ran) == 3


def test_a_failure_in_one_plan_ends_the_run_of_all(shop):
    engine = shop.engine()
    with open_stage(shop.root) as one, open_stage(shop.root) as two:
        good = Plan(one, [shop.joining(A, "a")], {})
        bad = Plan(two, [shop.joining(B, "b", first=fail)], {})
        with pytest.raises(CompileError, match="no good"):
            engine.run_together([good, bad], quiet=True)


def test_the_longest_chain_starts_first_by_guesses_and_then_by_measured_times(shop):
    steps = [
        replace(shop.joining(B, "b", first=lambda: time.sleep(0.5)), seconds=3),
        replace(shop.joining(A, "a"), seconds=2),
        replace(shop.joining(BOTH, A), seconds=2),
    ]
    shop.run(steps, jobs=1)
    assert shop.ran == [A, B, BOTH]
    shop.write(a="3", b="4")
    shop.run(steps, jobs=1)
    assert shop.ran == [B, A, BOTH]


def test_a_step_gets_the_threads_that_the_others_leave_and_they_are_no_part_of_its_key(shop):
    given = []

    def divisible(output, source):
        step = shop.joining(output, source)

        def perform(ready, runner):
            given.append(runner.usage.threads)
            return step.perform(ready, runner)

        return replace(step, perform=perform, parts=6)

    steps = [divisible(A, "a"), divisible(B, "b")]
    shop.run(steps, A, jobs=6)
    assert given == [3, 3]
    shop.write(b="3")
    shop.run(steps, A, jobs=6)
    assert given[2:] == [6]
    assert shop.run(steps, B, jobs=1) == "3"
    assert shop.ran == []


def test_one_name_never_means_two_things(shop):
    with open_stage(shop.root) as stage:
        assert stage.mount("tool", shop.root / "a") == stage.mount("tool", shop.root / "a")
        with pytest.raises(ValueError, match="cannot also be"):
            stage.mount("tool", shop.root / "b")
        stage.write("text", b"1")
        with pytest.raises(ValueError, match="other content"):
            stage.write("text", b"2")
        assert len(Plan(stage, [shop.joining(A, "a"), shop.joining(A, "a")], {}).steps) == 1
        with pytest.raises(ValueError, match="both write"):
            Plan(stage, [shop.joining(A, "a"), shop.joining(A, "b")], {})


def test_dot_dot_is_the_projects_parent(shop):
    (shop.root.parent / "beside").write_text("7")
    through_the_top = f"../../{shop.root.parent.name}/project/a"
    assert shop.run([shop.joining(BOTH, "../beside", through_the_top)]) == "71"


class Crowd:
    """Four steps of one tool, which note how many ran at once."""

    def __init__(self, shop, work):
        self.running, self.sizes, self._work = set(), [], work
        names = [f".cuwheel/{number}" for number in range(4)]
        self.steps = [Step("tool", name, ("tool",), self._perform, (), (name,)) for name in names]
        self._shop = shop

    def run(self):
        self.sizes.clear()
        with open_stage(self._shop.root) as stage:
            steps = [replace(step, context={"run": stage.path("")}) for step in self.steps]
            self._shop.engine().run(Plan(stage, steps, {}), quiet=True)
        return self.sizes

    def _perform(self, step, runner):
        self.running.add(step.name)
        try:
            time.sleep(0.05)  # for any other step that is started with it
            self.sizes.append(len(self.running))
            self._work(self, runner)
        finally:
            self.running.remove(step.name)
        Path(runner.stage.path(step.name)).touch()
        return Report()


def test_what_a_program_took_holds_back_its_kind_at_once_and_in_the_next_build(shop, monkeypatch):
    size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 + 50 * 2**20
    monkeypatch.setattr(costs, "USUAL_MEMORY", size // 2)
    monkeypatch.setattr(engine, "budget_for", lambda _: Budget(2, 2, size * 3 // 2))
    program = [sys.executable, "-c", f"b'x' * {size}"]
    crowd = Crowd(shop, lambda _, runner: runner.run_unwatched(program, {}))
    assert crowd.run() == [2, 2, 1, 1]
    assert crowd.run() == [1, 1, 1, 1]


def test_a_step_that_is_killed_beside_others_gets_more_room_and_at_last_all(shop, monkeypatch):
    monkeypatch.setattr(engine, "budget_for", lambda _: Budget(4, 4, 2**40))

    def dies_in_company(crowd, _):
        if len(crowd.running) > 1:
            raise KilledError("killed")

    sizes = Crowd(shop, dies_in_company).run()
    assert sizes[0] == 4
    assert sizes[-1] == 1


def test_a_step_that_is_always_killed_fails_at_its_third_run(shop, monkeypatch):
    monkeypatch.setattr(engine, "budget_for", lambda _: Budget(4, 4, 2**40))

    def dies():
        shop.ran.append("killed")
        raise KilledError("killed")

    with pytest.raises(KilledError):
        shop.run([shop.joining(A, "a", first=dies)])
    assert shop.ran == ["killed"] * 3


def test_a_step_counts_all_its_kin_even_if_another_step_stands_between_them(shop):
    waiting = []

    def of_the_kin(name, seconds):
        step = shop.joining(f".cuwheel/{name}", "a")

        def perform(ready, runner):
            waiting.append(runner.usage.kin_waiting)
            return step.perform(ready, runner)

        return replace(step, perform=perform, kin="header", seconds=seconds)

    between = replace(shop.joining(B, "b"), seconds=20)
    steps = [of_the_kin("long", 30), between, of_the_kin("short", 2), of_the_kin("shorter", 1)]
    shop.run(steps, output=B, jobs=1)
    assert waiting == [2, 1, 0]
