"""The wheel as setuptools makes it: metadata, Python files and data, and none of the modules.

Starting setuptools is half of a build that compiles nothing. So where it is known just which files
setuptools reads, its run is a cached step like any other. Any doubt means that it runs.
"""

import glob
import importlib.util
import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cuwheel._core.engine.files import Files
from cuwheel._core.engine.processes import Processes
from cuwheel._core.engine.stage import WORK_DIR
from cuwheel._core.engine.step import Step, Trace
from cuwheel._core.engine.store import digest_of
from cuwheel._core.planner.workspace import open_workspace
from cuwheel._wheels.project.packages import plain_src_packages
from cuwheel._wheels.project.project import Project
from cuwheel._wheels.setuptools.hooks import Setuptools

_HARMLESS_KEYS = {"exclude-package-data", "include-package-data", "package-data", "zip-safe"}
_HARMLESS_KEYS |= {"package-dir", "packages"}
_USUAL_LICENCES = ("LICEN[CS]E*", "COPYING*", "NOTICE*", "AUTHORS*")
_PLUG_IN = re.compile(rb"^\[(?:setuptools|distutils|egg_info)\.", re.M)
_OWN_CODE = ("project", "setuptools")


def make_skeleton(
    setuptools: Setuptools, folder: Path, metadata_directory: str | None
) -> tuple[Project, Path]:
    root = Path.cwd()
    packages = plain_src_packages(root, setuptools.pyproject)
    if packages is None or not _is_predictable(setuptools):
        name = setuptools.call("build_wheel", str(folder), metadata_directory=metadata_directory)
        return setuptools.project, folder / name
    project = Project(root, setuptools.configuration, packages)
    with open_workspace(root, project.configuration.settings(), None) as workspace:
        step = _step(setuptools, project, workspace.engine.files)
        workspace.engine.run([step], quiet=True)
        wheel, name_file = (Path(workspace.stage.path(output)) for output in step.outputs)
        return project, wheel.rename(folder / name_file.read_text())


def _is_predictable(setuptools: Setuptools) -> bool:
    """No code of the user's runs, and no plug-in can bring in files or a version."""
    pyproject, tools = setuptools.pyproject, setuptools.pyproject.get("tool", {})
    return (
        not pyproject["project"].get("dynamic")
        and tools.get("setuptools", {}).keys() <= _HARMLESS_KEYS
        and "distutils" not in tools
        and not setuptools.their_settings
        and not os.environ.get("DIST_EXTRA_CONFIG")
        and not os.path.exists(os.path.expanduser("~/.pydistutils.cfg"))
        and not any(_has_plug_in(entry) for entry in sys.path)
    )


def _has_plug_in(folder: str) -> bool:
    return any(
        _PLUG_IN.search(path.read_bytes())
        for path in Path(folder).glob("*-info/entry_points.txt")
        if not path.parent.name.startswith(("setuptools-", "wheel-"))
    )


def _step(setuptools: Setuptools, project: Project, files: Files) -> Step:
    wheel, name_file = f"{WORK_DIR}/skeleton.whl", f"{WORK_DIR}/skeleton.name"

    def perform(_: Step, processes: Processes) -> Trace:
        folder = Path(processes.stage.path(WORK_DIR))
        name = setuptools.call("build_wheel", str(folder))
        (folder / name).rename(processes.stage.path(wheel))
        Path(processes.stage.path(name_file)).write_text(name)
        return Trace()

    names = sorted({*_tree("src"), *_metadata_files(setuptools.pyproject["project"])})
    compiled = set(map(str, project.module_files))
    listing = [(name, os.access(name, os.X_OK)) for name in names]
    tags = [sysconfig.get_platform(), sysconfig.get_config_var("SOABI")]
    return Step(
        tool="setuptools",
        subject="bdist_wheel",
        command=(*tags, str(project.configuration.settings().limited_api)),
        perform=perform,
        inputs=tuple(name for name in names if name not in compiled),
        outputs=(wheel, name_file),
        context={
            "the list of files": digest_of(ascii([listing, sorted(compiled)]).encode()),
            "setuptools": files.combined_digest(_tools()),
        },
    )


def _tree(top: str) -> Iterator[str]:
    for parent, folders, names in os.walk(top, followlinks=True):
        folders[:] = [name for name in folders if name != "__pycache__"]
        yield from filter(os.path.isfile, (f"{parent}/{name}" for name in names))


def _metadata_files(table: Mapping[str, Any]) -> Iterator[str]:
    readme, licence = table.get("readme"), table.get("license")
    named = [each.get("file") if isinstance(each, dict) else None for each in (readme, licence)]
    named += [readme, "pyproject.toml", "MANIFEST.in", "PKG-INFO"]
    for pattern in (*table.get("license-files", ()), *_USUAL_LICENCES):
        named += glob.glob(str(pattern), recursive=True)
    return (name for name in named if isinstance(name, str) and os.path.isfile(name))


def _tools() -> Iterator[Path]:
    """setuptools' commands and version, and cuwheel's changes to them."""
    spec = importlib.util.find_spec("setuptools")
    for folder in map(Path, (spec and spec.submodule_search_locations) or ()):
        yield from sorted(folder.parent.glob("setuptools-*.dist-info/METADATA"))
        yield from sorted(folder.glob("command/*.py"))
    for name in _OWN_CODE:
        yield from sorted(Path(__file__).parents[1].glob(f"{name}/*.py"))
