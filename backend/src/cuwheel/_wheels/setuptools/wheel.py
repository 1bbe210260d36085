"""Build a wheel: setuptools packs its Python files and metadata, and the engine its modules."""

import os
import sys
import tempfile
import threading
from pathlib import Path

from cuwheel._wheels.building.build import open_build
from cuwheel._wheels.building.packing import pack_wheel, source_date
from cuwheel._wheels.setuptools.forked import forked_call
from cuwheel._wheels.setuptools.hooks import Setuptools

_PLUG_IN_GROUPS = ("[setuptools.", "[distutils.", "[egg_info.")
# These write no file that a compiler could read, except where setuptools-scm is told to.
_KNOWN_PLUG_INS = ("setuptools-", "wheel-", "setuptools_scm-", "vcs_versioning-")


def build_wheel(setuptools: Setuptools, folder: Path, metadata_directory: str | None) -> str:
    """Write the project's wheel into a folder, and return its name."""
    source_date()  # Checked here, before setuptools and the compilers trip over a bad one.
    with tempfile.TemporaryDirectory(prefix="cuwheel-") as scratch:

        def run_setuptools() -> str:
            arguments = {"metadata_directory": metadata_directory}
            return str(setuptools.call("build_wheel", scratch, **arguments))

        if _may_write_sources(setuptools) or threading.active_count() > 1:
            name = run_setuptools()
            with open_build(setuptools.project) as build:
                pack_wheel(Path(scratch, name), build.run(), build, folder / name)
            return name
        project, _ = setuptools.read_project()
        with forked_call(run_setuptools) as call, open_build(project) as build:
            build.engine.abort_if_failed(call)
            built = build.run()
            name = call.result()
            pack_wheel(Path(scratch, name), built, build, folder / name)
        return name


def _may_write_sources(setuptools: Setuptools) -> bool:
    """Whether setuptools runs code, the user's or a plug-in's, that the steps must wait for."""
    tools = setuptools.pyproject.get("tool", {})
    theirs = tools.get("setuptools", {})
    computed = [each for each in theirs.get("dynamic", {}).values() if "attr" in each]
    scm = tools.get("setuptools_scm", {}) | tools.get("vcs-versioning", {})
    version_files = [scm[key] for key in ("version_file", "write_to") if key in scm]
    return (
        any(map(os.path.exists, ("setup.py", "setup.cfg")))
        or "cmdclass" in theirs
        or bool(computed)  # setuptools may import the package to find the value.
        or not all(str(name).endswith(".py") for name in version_files)
        or any(map(_has_unknown_plug_in, sys.path))
    )


def _has_unknown_plug_in(folder: str) -> bool:
    for path in Path(folder).glob("*-info/entry_points.txt"):
        if not path.parent.name.startswith(_KNOWN_PLUG_INS):
            text = path.read_text("utf-8", "replace")
            if any(group in text for group in _PLUG_IN_GROUPS):
                return True
    return False
