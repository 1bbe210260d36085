"""``compile_commands.json``, for clangd and other tools that want each source's flags."""

from collections.abc import Iterator
from typing import Any

from cuwheel._build.build import Build
from cuwheel._engine.stage import HOME


def compile_commands(build: Build) -> Iterator[dict[str, Any]]:
    stage = build.workspace.stage
    for step in build.steps:
        if step.tool in ("cc", "c++", "nvcc") and not stage.owns(source := step.inputs[0]):
            words = [stage.unmounted(word) for word in step.command[:-2]]  # Without `-o <object>`.
            if HOME not in stage.unmounted(source):
                yield {
                    "directory": str(build.project.root),
                    "file": stage.unmounted(source),
                    "arguments": [word for word in words if HOME not in word],
                }
