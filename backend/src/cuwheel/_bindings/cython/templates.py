"""Cython's ``.pyx.in``, ``.pxd.in`` and ``.pxi.in`` files, which Tempita fills in.

A template may run any Python code, so it is filled in anew in every build. The steps that read
the result are cached by its content.
"""

import json
import os
import posixpath
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from cuwheel._bindings.binding import BuildContext
from cuwheel._bindings.cython.constants import build_constants
from cuwheel._engine.stage import WORK_DIR
from cuwheel._engine.store import digest_of
from cuwheel.errors import ProjectError

TEMPLATES_DIR = f"{WORK_DIR}/templates"

_SCRIPT = """
import json, sys, traceback
request = json.load(sys.stdin)
sys.path.insert(0, request["cython"])
from Cython.Tempita import Template
errors = {}
for source, output in request["files"].items():
    try:
        with open(source, encoding="utf-8-sig") as stream:
            text = Template(stream.read(), name=source).substitute(request["constants"])
    except Exception as error:
        text, errors[source] = "", "".join(traceback.format_exception_only(error)).strip()
    with open(output, "w", encoding="utf-8") as stream:
        stream.write(text)
print("\\n" + json.dumps(errors))
"""


def is_superseded(template: Path) -> bool:
    """Whether the file that a template would give lies beside it, and is used in its place."""
    return template.with_suffix("").exists()


def _declaration_templates(build: BuildContext, beside: Path | None) -> dict[Path, str]:
    """Find each ``.pxd.in`` and ``.pxi.in``, with the name of its package if it has one."""
    packages = {beside: ""} if beside else {}
    for name, folder in sorted(build.packages.own.items()):
        packages[folder] = name
    found = {}
    for folder, package in packages.items():
        for file in sorted(Path(build.stage.path(str(folder))).glob("*.px[di].in")):
            if not is_superseded(file):
                found[folder / file.name] = package
    return found


class Templates:
    """The templates that some modules can read, filled in with their constants.

    Those are the packages' own, and those in the folder ``beside`` a module that lies elsewhere.
    """

    def __init__(
        self, build: BuildContext, constants: Mapping[str, object], beside: Path | None = None
    ) -> None:
        self._build = build
        self._constants = {
            **build_constants(build),
            **build.settings.options.cython_env,
            **constants,
        }
        self._folder = TEMPLATES_DIR
        if constants or beside:
            variety = (sorted(constants.items()), beside.as_posix() if beside else None)
            self._folder += f"-{digest_of(repr(variety).encode())[:12]}"
        self._outputs: dict[Path, str] = {}
        self._errors: dict[str, str] = {}
        found = _declaration_templates(build, beside)
        self._fill(found)
        self.interface: dict[str, str] = {}
        """The packages' ``.pxd`` and ``.pxi`` files, by their paths in the wheel."""
        for file, name in self._outputs.items():
            if found[file] and name not in self._errors:
                self.interface[name.removeprefix(f"{self._folder}/")] = name

    def filled(self, file: Path, package: str) -> str:
        """Return the name under which Cython reads a module's own file."""
        if file.suffix != ".in":
            return self._build.stage.name_of(file)
        if file not in self._outputs:
            self._fill({file: package})
        return self._outputs[file]

    def check(self, name: str) -> None:
        """Raise the error of the template behind a file that a module reads, if it had one.

        An unread template may fail, since it may be meant for another module's constants.
        """
        error = self._errors.get(Path(name).as_posix())
        if error:
            raise ProjectError(error, "a template's variables come from `cython-env`")

    def search_path(self, own: Path) -> list[str]:
        """List the folders that let templates and the files beside them find one another."""
        templates = [file for file in self._outputs if not file.name.endswith(".pyx.in")]
        if own in self._outputs:
            templates.append(own)
        if not templates:
            return []
        templates.sort(key=lambda file: file.parent != own.parent)  # Its own folder comes first.
        folders = [self._folder]
        for file in templates:
            folders += [os.path.dirname(self._outputs[file]), str(file.parent)]
        return list(dict.fromkeys(folders))

    def _fill(self, packages: Mapping[Path, str]) -> None:
        if not packages:
            return
        build, stage = self._build, self._build.stage
        sources = {}
        for file, package in packages.items():
            output = posixpath.join(self._folder, package.replace(".", "/"), file.stem)
            stage.make_room_for(output)
            self._outputs[file] = output
            source = stage.path(str(file)) if file.parts[0] == WORK_DIR else str(file)
            sources[source] = output
        request = {
            "cython": str(build.toolchain.python.requirement_folder("Cython").parent),
            "files": {source: stage.path(output) for source, output in sources.items()},
            "constants": self._constants,
        }
        done = subprocess.run(
            [sys.executable, "-B", "-P", "-c", _SCRIPT],
            input=json.dumps(request),
            cwd=build.packages.root,
            env={**build.toolchain.environment, "PYTHONHASHSEED": "0"},
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode:
            raise ProjectError(f"a template ended its process: {done.stderr.strip()}")
        errors = json.loads(done.stdout.splitlines()[-1])  # A template may print too.
        for source, error in errors.items():
            self._errors[sources[source]] = f"{source}: {error}"
