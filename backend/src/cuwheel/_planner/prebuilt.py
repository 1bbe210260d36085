"""The step that makes a library which CMake has linked one of the wheel's own."""

import os
import shutil
import sysconfig

from cuwheel._engine.runner import Runner
from cuwheel._engine.step import Report, Step
from cuwheel._planner.diagnosis import fail_unless_ok
from cuwheel._planner.target import Target
from cuwheel._planner.tools import Tools
from cuwheel.errors import ToolchainError


def adopting_step(tools: Tools, target: Target) -> Step:
    """Return the step that gives a binary its soname, those of its libraries, and its run path."""
    prebuilt, variables = target.prebuilt, tools.toolchain.environment
    assert prebuilt is not None
    search = os.pathsep.join([variables.get("PATH", os.defpath), sysconfig.get_path("scripts")])
    patchelf = shutil.which("patchelf", path=search)
    if patchelf is None:
        raise ToolchainError(
            "a CMake core needs patchelf, which is not installed",
            "run `pip install patchelf`, or build with isolation",
        )
    changes = [["--set-soname", os.path.basename(target.output)]]
    for library in target.links:
        if library.prebuilt:
            new = os.path.basename(library.output)
            changes.append(["--replace-needed", library.prebuilt.soname, new])
    # Setting a run path overwrites the old one's text. Removing one does not.
    changes.append(["--force-rpath", "--set-rpath", ":".join(target.run_paths) or "$ORIGIN"])

    def perform(step: Step, runner: Runner) -> Report:
        runner.seen.found[patchelf] = ""  # It is linked statically, and reads only its one file.
        shutil.copyfile(tools.stage.path(prebuilt.file), tools.stage.path(target.output))
        for change in changes:  # One at a time, since older releases mix several up.
            status, output = runner.run_unwatched([patchelf, *change, target.output], {})
            fail_unless_ok(tools.toolchain, tools.stage, step, status, output)
        return Report()

    command = ("patchelf", *(" ".join(change) for change in changes))
    return Step("link", target.subject, command, perform, (prebuilt.file,), (target.output,))
