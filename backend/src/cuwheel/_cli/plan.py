"""``cuwheel plan``: the modules, their sources, and what would rerun and why."""

import argparse
import contextlib
import json
import sys
from pathlib import Path
from typing import Any

from cuwheel._bindings.placeholders import as_written
from cuwheel._build.build import Build, open_build
from cuwheel._build.compile_commands import compile_commands
from cuwheel._cli.project_options import add_project_arguments, config_settings, project_folder
from cuwheel._console.messages import say
from cuwheel._setuptools.hooks import Setuptools
from cuwheel._setuptools.own_code import has_script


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
        project, _ = setuptools.read_project()
        if not has_script(setuptools.pyproject):
            project.require_complete()
        with open_build(project) as build:
            plan = _plan(build)
            if build.cpu_notice:
                say(build.cpu_notice)
            if args.compile_commands:
                path = Path("compile_commands.json")
                path.write_text(json.dumps(list(compile_commands(build)), indent=2) + "\n")
                say(f"cuwheel: wrote {path.absolute()}")
    print(json.dumps(plan, indent=2) if args.json else _as_text(plan))
    return 0


def _plan(build: Build) -> dict[str, Any]:
    steps = []
    for plan in build.plans:
        reasons = {step.name: why for step, why in build.engine.explain(plan)}
        steps += [
            {"step": step.title, "cached": reasons[name] is None, "reason": reasons[name]}
            for name, step in plan.steps.items()
        ]
    return {
        "cuda": next((each.cuda for each in build.record), None),
        "archs": [arch for each in build.record for arch in each.archs],
        "modules": [
            {
                "name": module.name,
                "binding": module.binding.name,
                "sources": list(map(as_written, module.files)),
            }
            for module in build.modules
        ],
        "steps": steps,
    }


def _as_text(plan: dict[str, Any]) -> str:
    lines = [f"CUDA {plan['cuda']} {' '.join(plan['archs'])}".rstrip()] if plan["cuda"] else []
    for module in plan["modules"]:
        lines += [f"{module['name']} ({module['binding']})", *(f"  {s}" for s in module["sources"])]
    stale = [step for step in plan["steps"] if not step["cached"]]
    lines.append(f"{len(stale)} of {len(plan['steps'])} steps would run")
    return "\n".join([*lines, *(f"  {step['step']}: {step['reason']}" for step in stale)])
