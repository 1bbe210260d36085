"""Build a wheel: setuptools makes its skeleton, and the engine its modules."""

import tempfile
from pathlib import Path

from cuwheel._wheels.building.build import open_build
from cuwheel._wheels.building.packing import pack_wheel, source_date
from cuwheel._wheels.setuptools.hooks import Setuptools
from cuwheel._wheels.setuptools.skeleton import make_skeleton


def build_wheel(setuptools: Setuptools, folder: Path, metadata_directory: str | None) -> str:
    source_date()  # Checked here, before setuptools and the compilers trip over a bad one.
    with tempfile.TemporaryDirectory(prefix="cuwheel-") as scratch:
        project, skeleton = make_skeleton(setuptools, Path(scratch), metadata_directory)
        with open_build(project) as build:
            built = build.run()
            store = build.workspace.engine.store
            pack_wheel(skeleton, built, build.record, folder / skeleton.name, store)
    return skeleton.name
