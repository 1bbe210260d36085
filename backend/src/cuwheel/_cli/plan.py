"""``cuwheel plan``: the modules, their sources, and what would rerun and why."""

import argparse
import contextlib
import json
import posixpath
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from cuwheel._bindings.binding import Module
from cuwheel._bindings.placeholders import as_written
from cuwheel._build.build import Build, local_toolchain
from cuwheel._build.lacking_parts import Planned, lacking_parts
from cuwheel._cli.project_options import add_project_arguments, config_settings, project_folder
from cuwheel._console.messages import is_verbose, say
from cuwheel._engine.reasons import Cause
from cuwheel._engine.stage import WORK_DIR, open_stage
from cuwheel._project.project import Project
from cuwheel._setuptools.hooks import Setuptools
from cuwheel._setuptools.own_code import has_script
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel._wheelfile.build_record import CudaBuild
from cuwheel.errors import ProjectError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_project_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the plan as JSON")
    parser.add_argument(
        "--compile-commands",
        action="store_true",
        help="also write compile_commands.json in the project's folder",
    )


def run(args: argparse.Namespace) -> int:
    """Print the plan."""
    # A user's setup.py may print, and standard output is for the plan alone.
    with contextlib.chdir(project_folder(args)), contextlib.redirect_stdout(sys.stderr):
        setuptools = Setuptools(config_settings(args))
        project = _read_project(setuptools)
        if not has_script(setuptools.pyproject):
            project.require_complete()
        toolchain = local_toolchain(project)
        if toolchain.by_setuptools:
            plan = _plan_of_setuptools(project, toolchain, args.compile_commands)
        else:
            plan = _plan_of_engine(project, toolchain, args.compile_commands)
        cores = project.for_major(toolchain.settings_major).cmake_cores
        plan["cmake"] = [{"name": each.name, "source": each.source.as_posix()} for each in cores]
    print(json.dumps(plan, indent=2) if args.json else _as_text(plan))
    return 0


def _read_project(setuptools: Setuptools) -> Project:
    try:
        project, _ = setuptools.read_project()
    except ModuleNotFoundError as error:
        raise ProjectError(
            f"the project's own build code imports {error.name}, which is not installed",
            "`cuwheel plan` runs in this Python, so install the build's requirements here",
        ) from None
    return project


def _plan_of_engine(project: Project, toolchain: Toolchain, write_commands: bool) -> dict[str, Any]:
    with open_stage(project.root) as stage:
        build = Build(project, toolchain, stage)
        plan = _outline(build.modules, build.record)
        plan["steps"] = _steps(build)
        planned = Planned(project, toolchain, stage, build.targets, build.installs)
        plan["lacks"] = [lack._asdict() for lack in lacking_parts(planned)]
        for notice in (build.cpu_notice, build.gpus_notice):
            if notice:
                say(notice)
        if write_commands:
            path = Path("compile_commands.json")
            path.write_text(json.dumps(list(_compile_commands(build)), indent=2) + "\n")
            say(f"cuwheel: wrote {path.absolute()}")
    return plan


def _plan_of_setuptools(
    project: Project, toolchain: Toolchain, write_commands: bool
) -> dict[str, Any]:
    from cuwheel._setuptools.other_systems import planned_by_setuptools

    if write_commands:
        raise ProjectError(
            "setuptools makes the compile commands of this build, so cuwheel cannot list them",
            "leave out --compile-commands",
        )
    modules, record, sources, lacks = planned_by_setuptools(project, toolchain)
    plan = _outline(modules, record)
    why = {"cached": False, "reason": "this build has no cache", "cause": Cause.NO_CACHE.value}
    plan["steps"] = [{"step": f"compile {source}", **why} for source in sources]
    plan["lacks"] = [lack._asdict() for lack in lacks]
    return plan


def _outline(modules: Sequence[Module], record: Sequence[CudaBuild]) -> dict[str, Any]:
    listed = []
    for module in modules:
        sources = [as_written(file) for file in module.files]
        listed.append({"name": module.name, "binding": module.binding.name, "sources": sources})
    return {
        "cuda": record[0].cuda if record else None,
        "archs": list(record[0].archs) if record else [],
        "modules": listed,
        "steps": [],
        "lacks": [],
    }


def _steps(build: Build) -> list[dict[str, Any]]:
    steps = []
    for plan in build.plans:
        reasons = {step.name: why for step, why in build.engine.explain(plan)}
        for name, step in plan.steps.items():
            reason = reasons[name]
            steps.append(
                {
                    "step": step.title,
                    "cached": reason is None,
                    "reason": reason.text if reason else None,
                    "cause": reason.cause.value if reason else None,
                }
            )
    return steps


def _as_text(plan: dict[str, Any]) -> str:
    lines = []
    if plan["cuda"]:
        lines.append(" ".join(["CUDA", plan["cuda"], *plan["archs"]]))
    for module in plan["modules"]:
        lines.append(f"{module['name']} ({module['binding']})")
        for source in module["sources"]:
            lines.append(f"  {source}")
    for core in plan["cmake"]:
        lines.append(f"{core['name']} (CMake, whose own steps are not counted here)")
        lines.append(f"  {posixpath.normpath(core['source'] + '/CMakeLists.txt')}")
    lines += _step_lines(plan["steps"])
    for lack in plan["lacks"]:
        lines.append(f"the toolkit lacks {lack['part']}, and {lack['needed_by']}")
        lines.append(f"  {lack['remedy']}")
    return "\n".join(lines)


def _step_lines(steps: list[dict[str, Any]]) -> list[str]:
    """List the steps that would run, each with its reason.

    If several are new to the cache, list only those that differ from a cached run, unless verbose.
    """
    stale = [step for step in steps if not step["cached"]]
    heading = f"{len(stale)} of {len(steps)} steps would run"
    if stale and Cause(stale[0]["cause"]) is Cause.NO_CACHE:
        return [f"{heading}, since {stale[0]['reason']}"]
    new = [step for step in stale if Cause(step["cause"]) is Cause.NEW]
    if is_verbose() or len(new) <= 1:
        listed = stale
    else:
        listed = [step for step in stale if Cause(step["cause"]) is Cause.DIFFERS]
    if stale and not listed:
        return [f"{heading}, since they are not in the cache; -v lists them"]
    lines = [heading]
    for step in listed:
        lines.append(f"  {step['step']}: {step['reason']}")
    if len(listed) < len(stale):
        more = len(stale) - len(listed)
        lines.append(f"  {more} more are not in the cache, or wait for others; -v lists them")
    return lines


def _compile_commands(build: Build) -> Iterator[dict[str, Any]]:
    """Yield what clangd and other tools want to know of each of the project's own sources."""
    stage = build.plan.stage
    for step in build.plan.steps.values():
        if step.tool not in ("cc", "c++", "nvcc"):
            continue
        # Without the source and `-o <object>`. With `unity`, one step has several sources.
        words = [stage.with_real_paths(word) for word in step.command[:-3]]
        flags = [word for word in words if WORK_DIR not in word and "-prefix-map==" not in word]
        for source in step.inputs:
            if not source.startswith(WORK_DIR):
                arguments = [*flags, source]
                yield {"directory": str(build.project.root), "file": source, "arguments": arguments}
