"""Test all the wheels of a release that can be tested here, and say of each how it went."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cuwheel._console.messages import say, warn
from cuwheel._release.cell_build import CellBuild
from cuwheel._release.children import side_by_side
from cuwheel._release.matrix import Variant, is_foreign
from cuwheel._release.testing import Tester, obstacle_to_testing
from cuwheel._torch.release.tested_with import Tried, describe_trials
from cuwheel.errors import ProjectError


def try_wheels(
    tester: Tester,
    wheels: Mapping[Variant, Path],
    builds: Sequence[CellBuild],
    jobs: int,
    strict: bool,
) -> dict[Variant, str]:
    """Return the table's words for each wheel. With ``strict``, refuse one that is not imported."""
    obstacles = {variant: obstacle_to_testing(variant) for variant in wheels}

    def test(build: CellBuild) -> list[Tried]:
        say(f"cuwheel: testing {build.cell}")
        with build.log.naming_errors():
            return tester.test(wheels[build.cell.variant], build)

    testable = [build for build in builds if obstacles.get(build.cell.variant) == ""]
    # A project's tests may share a GPU, a port or their own folder.
    if tester.settings.test_command:
        jobs = 1
    trials: dict[Variant, list[Tried]] = {variant: [] for variant in wheels}
    results = side_by_side("testing", test, testable, jobs)
    for build, tried in zip(testable, results, strict=True):
        trials[build.cell.variant] += tried

    tested = {}
    for variant, wheel in wheels.items():
        own = [build for build in builds if build.cell.variant == variant]
        torch = own[0].torch
        obstacle = obstacles[variant]
        if strict and torch and not obstacle and not _any_ran(trials[variant]):
            trials[variant] += tester.test_with_a_new_torch(wheel, own)
        done = "imports, test-command" if tester.settings.test_command else "imports"
        if is_foreign(variant.machine):
            done += " (qemu)"
        if torch and not obstacle:
            majors = [build.cell.major for build in own]
            done = describe_trials(done, torch, trials[variant], majors)
            if not _any_ran(trials[variant]):
                obstacle = done.removeprefix("no: ")
                warn(f"{variant} was not tested: {obstacle}")
        if obstacle and strict:
            raise ProjectError(
                f"{wheel.name} has not been imported: {obstacle}",
                "--strict delivers no such wheel; mend that, or leave the wheel out",
            )
        tested[variant] = f"no: {obstacle}" if obstacle else done
    return tested


def _any_ran(trials: Sequence[Tried]) -> bool:
    return any(trial.ran for trial in trials)
