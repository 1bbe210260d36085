"""Build a project's binaries in the test's own process, with no wheel around them."""

import contextlib
from pathlib import Path

from cuwheel._build.build import open_build
from cuwheel._project.layout import ProjectLayout
from cuwheel._project.project import Project
from cuwheel._settings.configuration import Configuration, read_pyproject


def as_the_build_sees(project, configuration):
    return Project(project.root, configuration, ProjectLayout({"pkg": Path("src/pkg")}, {}, {}, {}))


@contextlib.contextmanager
def planned(project, **settings):
    configuration = Configuration(read_pyproject(project.root), settings)
    with open_build(as_the_build_sees(project, configuration)) as build:
        yield build
