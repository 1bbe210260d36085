"""Build a wheel: setuptools packs its Python files and metadata, and the engine its modules."""

import tempfile
import zipfile
from pathlib import Path

from cuwheel._build.build import Build, open_build
from cuwheel._build.packing import pack_wheel, source_date
from cuwheel._project.strays import refuse_empty_wheel
from cuwheel._setuptools.forked import can_fork, forked_call
from cuwheel._setuptools.hooks import Setuptools
from cuwheel._setuptools.own_code import may_write_sources


def build_wheel(setuptools: Setuptools, folder: Path, metadata_directory: str | None) -> str:
    """Write the project's wheel into a folder, and return its name."""
    source_date()  # Checked here, before setuptools and the compilers trip over a bad one.
    with tempfile.TemporaryDirectory(prefix="cuwheel-") as scratch:

        def run_setuptools() -> str:
            return setuptools.build("build_wheel", scratch, metadata_directory)

        if may_write_sources(setuptools.pyproject) or not can_fork():
            name = run_setuptools()
            with open_build(setuptools.project) as build:
                _finish(Path(scratch, name), build.run(), build, folder)
            return name
        project, _ = setuptools.read_project()
        with forked_call(run_setuptools) as call, open_build(project) as build:
            build.engine.abort_if_failed(call)
            built = build.run()
            name = call.result()
            _finish(Path(scratch, name), built, build, folder)
        return name


def _finish(base: Path, built: dict[str, Path], build: Build, folder: Path) -> None:
    if not built:
        with zipfile.ZipFile(base) as archive:
            refuse_empty_wheel(build.project, archive.namelist())
    pack_wheel(base, built, build, folder / base.name)
