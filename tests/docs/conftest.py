import os

import pytest

from support.environments import checkout
from support.manual import BLOCK
from support.projects import REPOSITORY, Project


@pytest.fixture
def fast(tmp_path, run_folder, cuda12, cuda13):
    """The project that "Start a new project" writes by hand."""
    project = Project(tmp_path / "fast", "fast", "src/fast")
    for name, _, text in BLOCK.findall((REPOSITORY / "docs/guides/new-project.md").read_text()):
        if name:
            text = text.replace("/path/to/cuwheel", str(checkout(run_folder)))
            project.write({f"/{name}": text})
    project.env = {"CUWHEEL_ARCHS": "75", "PATH": os.environ["PATH"]}
    return project
