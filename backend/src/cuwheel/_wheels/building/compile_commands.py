"""``compile_commands.json``, for clangd and other tools that want each source's flags."""

from collections.abc import Iterator
from typing import Any

from cuwheel._core.engine.stage import WORK_DIR
from cuwheel._wheels.building.build import Build


def compile_commands(build: Build) -> Iterator[dict[str, Any]]:
    stage = build.workspace.stage
    for step in build.steps:
        if step.tool in ("cc", "c++", "nvcc") and not stage.owns(source := step.inputs[0]):
            words = [
                stage.with_real_paths(word) for word in step.command[:-2]
            ]  # Without `-o <object>`.
            if WORK_DIR not in stage.with_real_paths(source):
                yield {
                    "directory": str(build.project.root),
                    "file": stage.with_real_paths(source),
                    "arguments": [word for word in words if WORK_DIR not in word],
                }
