"""Build a project's binaries in the test's own process, with no wheel around them."""

import contextlib
from pathlib import Path

from cuwheel._build.build import Build, local_toolchain
from cuwheel._engine.stage import open_stage
from cuwheel._project.layout import ProjectLayout
from cuwheel._project.project import Project
from cuwheel._settings.configuration import Configuration, read_pyproject


def as_the_build_sees(project, configuration):
    return Project(project.root, configuration, ProjectLayout({"pkg": Path("src/pkg")}, {}, {}, {}))


@contextlib.contextmanager
def planned(project, **settings):
    configuration = Configuration(read_pyproject(project.root), settings)
    seen = as_the_build_sees(project, configuration)
    with open_stage(project.root) as stage:
        yield Build(seen, local_toolchain(seen), stage)
