"""``compile_commands.json``, for clangd and other tools that want each source's flags."""

from collections.abc import Iterator
from typing import Any

from cuwheel._engine.stage import WORK_DIR
from cuwheel._build.build import Build


def compile_commands(build: Build) -> Iterator[dict[str, Any]]:
    """Yield an entry for each of the project's own sources."""
    stage = build.plan.stage
    for step in build.plan.steps.values():
        if step.tool not in ("cc", "c++", "nvcc") or step.inputs[0].startswith(WORK_DIR):
            continue
        words = map(stage.with_real_paths, step.command[:-2])  # Without `-o <object>`.
        yield {
            "directory": str(build.project.root),
            "file": step.inputs[0],
            "arguments": [word for word in words if WORK_DIR not in word],
        }
