"""The one ending of every build: plan, run, check, pack.

A plain build and an editable install give it one order. A release gives it one for each Python,
machine and CUDA major, which then share one budget of jobs and the steps that are equal.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from cuwheel._build.any_python import name_for_any_python
from cuwheel._build.build import Build
from cuwheel._build.cmake.installs import CMakeInstalls, PrivateAmong
from cuwheel._build.finished_binaries import binaries_in_tree, check_binaries
from cuwheel._build.generated_files import WRITTEN_IN_TREE
from cuwheel._build.packing import DeflatedFiles, wheel_date
from cuwheel._build.slowest_steps import LONG_BUILD_SECONDS, slowest_steps
from cuwheel._build.step_labels import step_labels
from cuwheel._console.messages import say
from cuwheel._engine.stage import WORK_DIR, open_stage
from cuwheel._engine.step import Outcome, Plan
from cuwheel._planner.shared_gpu_code import SharedGpuCode
from cuwheel._project.project import Project
from cuwheel._project.strays import refuse_empty_wheel
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel._wheelfile import build_record
from cuwheel._wheelfile.build_record import CudaBuild
from cuwheel._wheelfile.contents import Binaries, inspect_paths
from cuwheel._wheelfile.output import Packed
from cuwheel._wheelfile.rewrite import Draft, rewrite_wheel
from cuwheel.errors import ProjectError


@dataclass(kw_only=True)
class Order:
    """A project to build with one toolchain. A release overrides the methods for its cells."""

    project: Project
    toolchain: Toolchain
    base_wheel: Future[Path] | None = None
    """The wheel that setuptools makes, with no built file. An editable install has none."""
    folder: Path = Path()
    """Where the whole wheel goes."""
    private_among: PrivateAmong | None = None
    """Picks the files that may not ship. A release needs none: its sdist holds no such file."""

    def at_work(self) -> AbstractContextManager[None]:
        """Return the context of all that is done for this order alone."""
        return nullcontext()

    def adapted(self, plan: Plan) -> Plan:
        """Return one of the build's plans as it is to run."""
        return plan

    def accept(self, build: Build) -> None:
        """Look at the planned build before it runs, and raise to refuse it."""

    def announcements(self, build: Build) -> list[str]:
        """Return what the user is told before the steps run."""
        return build.announcements()

    def wheel_name(self, base_name: str) -> str:
        """Return the whole wheel's file name."""
        return base_name

    def amend(self, draft: Draft, build: Build) -> None:
        """Change the metadata of the wheel that is about to be written."""


@dataclass
class Result:
    """What has become of an order."""

    order: Order
    build: Build
    files: dict[str, Path]
    """Each built file, by its path in the wheel."""
    binaries: Binaries
    """What was read from each built file that is compiled code."""
    draft: Draft | None = None
    """The whole wheel. An editable install has none."""


@contextmanager
def planned(orders: Sequence[Order]) -> Iterator[list[Build]]:
    """Plan a build for each order. Their stages last for the block."""
    with ExitStack() as stages:
        builds = []
        announcements = []
        gpu_code = SharedGpuCode()
        cmake = CMakeInstalls(stages, private_among=orders[0].private_among if orders else None)
        for order in orders:
            with order.at_work():
                stage = stages.enter_context(open_stage(order.project.root))
                editable = order.base_wheel is None
                build = Build(order.project, order.toolchain, stage, editable, gpu_code, cmake)
                order.accept(build)
            builds.append(build)
            announcements += order.announcements(build)
        for line in dict.fromkeys(announcements):
            say(line)
        yield builds


@contextmanager
def carried_out(orders: Sequence[Order]) -> Iterator[list[Result]]:
    """Plan, run, check and pack. Each wheel is a draft in the block, and is written at its end.

    The loose files last for the block too.
    """
    with planned(orders) as builds, ExitStack() as drafts:
        results = _run(orders, builds)

        for result in results:
            order = result.order
            with order.at_work():
                if order.base_wheel is None:
                    others = binaries_in_tree(order.project)
                    check_binaries(order.project, result.build.record, result.binaries, others)
                else:
                    base_wheel = order.base_wheel.result()
                    rewriting = rewrite_wheel(base_wheel, order.folder, date=wheel_date())
                    result.draft = drafts.enter_context(rewriting)
                    _name_and_complete(result, result.draft)
        yield results


def _run(orders: Sequence[Order], builds: Sequence[Build]) -> list[Result]:
    """Run all the plans together, and collect what they have made."""
    started = time.monotonic()
    engine = builds[0].engine
    plans = []
    for order, build in zip(orders, builds, strict=True):
        plans += [order.adapted(plan) for plan in build.plans]
        if order.base_wheel:
            engine.abort_if_failed(order.base_wheel)
    outcomes = engine.run_together(plans, labels=step_labels(builds))

    results = []
    in_order = iter(outcomes)
    for order, build in zip(orders, builds, strict=True):
        with order.at_work():
            files = build.finish(*islice(in_order, len(build.plans)))
            # Read now, while setuptools may still be at work in its own process.
            results.append(Result(order, build, files, inspect_paths(files)))

    steps: list[Outcome] = []
    for of_plan in outcomes:
        steps += of_plan.values()
    cached = sum(step.cached for step in steps)
    seconds = time.monotonic() - started
    if seconds >= LONG_BUILD_SECONDS and cached < len(steps):
        say("cuwheel: the slowest steps:")
        for line in slowest_steps(plans, outcomes):
            say(f"cuwheel: {line}")
    say(f"cuwheel: {len(steps) - cached} steps run, {cached} cached, in {seconds:.1f} s")
    return results


def _may_serve_any_python(result: Result) -> bool:
    """Whether it has shared libraries alone, and none was compiled with Python's headers."""
    project = result.order.project
    if project.modules or not (project.builds_binaries or project.layout.extensions):
        return False
    return not any(name.endswith("/Python.h") for name in result.build.files_read)


def _name_and_complete(result: Result, draft: Draft) -> None:
    """Name the draft of setuptools' wheel, and make it whole."""
    order, build = result.order, result.build
    name = order.wheel_name(draft.path.name)
    if _may_serve_any_python(result):
        name = name_for_any_python(name, draft.archive, result.files)
    draft.rename(name)
    order.amend(draft, build)
    packed = DeflatedFiles(build.engine.store, wheel_date()).pack_all(result.files)
    build.engine.store.keep_within_limit()
    complete_draft(draft, order.project, packed, build.data, result.binaries, build.record)


def complete_draft(
    draft: Draft,
    project: Project,
    built: Mapping[str, Packed],
    generated: Mapping[str, str],
    binaries: Binaries,
    own_record: Sequence[CudaBuild],
) -> list[CudaBuild]:
    """Add the built files and the build record, and return the record. Every system does this.

    Of the built files, `generated` has the stage's name of each that a generator or CMake wrote,
    and `binaries` describes each that is compiled code.
    """
    for path, in_stage in generated.items():
        is_rival = path in draft.files and draft.files[path].hash != built[path].hash
        if is_rival and not in_stage.startswith(f"{WORK_DIR}/{WRITTEN_IN_TREE}/"):
            raise ProjectError(
                f"{path} is generated, and the tree has another file for that place",
                "delete or rename one of them",
            )
    draft.files |= built
    record = check_binaries(project, own_record, binaries, draft.binaries(skipped=built))
    draft.add(f"{draft.dist_info}/{build_record.FILE_NAME}", build_record.dump(record))

    # A check of what a build has made goes here.
    if not built:
        refuse_empty_wheel(project, draft.files)
    return record
