import os

import pytest

from support.environments import checkout
from support.manual import BLOCK
from support.projects import REPOSITORY, Project


@pytest.fixture
def fast(tmp_path, run_folder, cuda12, cuda13):
    """The project that the README and Getting started describe."""
    project = Project(tmp_path / "fast", "fast", "src/fast")
    for page in ("README.md", "docs/guides/new-project.md"):
        for name, _, text in BLOCK.findall((REPOSITORY / page).read_text()):
            if name:
                text = text.replace("/path/to/cuwheel", str(checkout(run_folder)))
                project.write({f"/{name}": text})
    project.env = {"CUWHEEL_ARCHS": "75", "PATH": os.environ["PATH"]}
    return project
