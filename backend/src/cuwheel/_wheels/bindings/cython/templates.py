"""Cython's ``.pyx.in``, ``.pxd.in`` and ``.pxi.in`` files, which Tempita fills in.

A template may run any Python code, so it is filled in anew in every build. The steps that read
the result are cached by its content.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from cuwheel._core.engine.stage import WORK_DIR
from cuwheel._core.source_rule import CYTHON_TEMPLATES
from cuwheel._wheels.binding import BuildContext
from cuwheel._wheels.bindings.cython.constants import build_constants
from cuwheel.errors import ProjectError

TEMPLATES_DIR = f"{WORK_DIR}/templates"

_SCRIPT = """
import json, sys, traceback
request = json.load(sys.stdin)
sys.path.insert(0, request["cython"])
from Cython.Tempita import Template
for source, (output, constants) in request["files"].items():
    try:
        with open(source, encoding="utf-8-sig") as stream:
            text = Template(stream.read(), name=source).substitute(constants)
    except Exception as error:
        sys.exit(f"{source}: {''.join(traceback.format_exception_only(error))}")
    with open(output, "w", encoding="utf-8") as stream:
        stream.write(text)
"""


def is_superseded(template: Path) -> bool:
    """Whether the file that a template would give lies beside it, and is used in its place."""
    return template.with_suffix("").exists()


class Templates:
    """The filled-in templates of a project's packages, in a folder of the stage."""

    def __init__(self, build: BuildContext) -> None:
        self._build = build
        self.outputs: dict[Path, str] = {}
        """Each template's result."""
        found = {}
        for package, folder in sorted(build.packages.own.items()):
            for file in sorted((build.packages.root / folder).glob("*.in")):
                if file.name.endswith(CYTHON_TEMPLATES) and not is_superseded(file):
                    found[folder / file.name] = package
        # A module's own is filled in when it is asked for, since not all are built.
        self._fill({f: p for f, p in found.items() if not f.name.endswith(".pyx.in")}, {})
        self.interface = {
            name.removeprefix(f"{TEMPLATES_DIR}/"): name for name in self.outputs.values()
        }
        """The ``.pxd`` and ``.pxi`` files, by their paths in the wheel."""

    def filled(self, file: Path, package: str, constants: Mapping[str, object]) -> str:
        """Return the name under which Cython reads a module's own file."""
        if file.suffix != ".in":
            return self._build.stage.name_of(file)
        if file not in self.outputs:
            self._fill({file: package}, constants)
        return self.outputs[file]

    def search_path(self, own: Path) -> list[str]:
        """List the folders that let templates and the files beside them find one another."""
        templates = [file for file in self.outputs if not file.name.endswith(".pyx.in")]
        templates += [own] if own in self.outputs else []
        templates.sort(key=lambda file: file.parent != own.parent)
        folders = [
            folder
            for file in templates
            for folder in (os.path.dirname(self.outputs[file]), str(file.parent))
        ]
        return list(dict.fromkeys([TEMPLATES_DIR, *folders])) if folders else []

    def _fill(self, packages: Mapping[Path, str], own: Mapping[str, object]) -> None:
        if not packages:
            return
        build, stage = self._build, self._build.stage
        constants = {**build_constants(build), **build.settings.options.cython_env, **own}
        files = {}
        for file, package in packages.items():
            output = "/".join(filter(None, [TEMPLATES_DIR, *package.split("."), file.stem]))
            stage.make_room_for(output)
            self.outputs[file] = output
            source = stage.path(str(file)) if file.parts[0] == WORK_DIR else str(file)
            files[source] = stage.path(output), constants
        cython = build.toolchain.python.requirement_folder("Cython").parent
        done = subprocess.run(
            [sys.executable, "-B", "-P", "-c", _SCRIPT],
            input=json.dumps({"cython": str(cython), "files": files}),
            cwd=build.packages.root,
            env={**build.toolchain.environment, "PYTHONHASHSEED": "0"},
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode:
            raise ProjectError(done.stderr.strip(), "a template's variables come from `cython-env`")
