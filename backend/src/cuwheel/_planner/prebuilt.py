"""The step that makes a library which CMake has linked one of the wheel's own."""

import os
import shutil

from cuwheel._engine.runner import Runner
from cuwheel._engine.step import Report, Step
from cuwheel._planner.diagnosis import fail_unless_ok
from cuwheel._planner.target import Target
from cuwheel._planner.tools import Tools
from cuwheel._toolchain.patchelf import Patch, require_patchelf


def adopting_step(tools: Tools, target: Target) -> Step:
    """Return the step that gives a binary its soname, those of its libraries, and its run path."""
    prebuilt = target.prebuilt
    assert prebuilt is not None
    hint = "run `pip install patchelf`, or build with isolation"
    patchelf = require_patchelf("a CMake core", hint)
    patch = Patch(
        soname=os.path.basename(target.output),
        run_path=target.run_paths or ("$ORIGIN",),
        inherited=True,
    )
    for library in target.links:
        if library.prebuilt:
            patch.needed[library.prebuilt.soname] = os.path.basename(library.output)

    def perform(step: Step, runner: Runner) -> Report:
        runner.seen.found[patchelf] = ""  # It is linked statically, and reads only its one file.
        shutil.copyfile(tools.stage.path(prebuilt.file), tools.stage.path(target.output))
        for options in patch.runs():
            status, output = runner.run_unwatched([patchelf, *options, target.output], {})
            fail_unless_ok(tools.toolchain, tools.stage, step, status, output)
        return Report()

    runs = [" ".join(options) for options in patch.runs()]
    command = ("patchelf", *runs)
    return Step("link", target.subject, command, perform, (prebuilt.file,), (target.output,))
