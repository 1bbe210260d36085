"""The released libraries, taken from the history, to run beside today's."""

import subprocess
import sys

import pytest

from support.environments import once
from support.needs import missing, need_program
from support.projects import REPOSITORY, run

COMMITS = {
    "be04c4a": "be04c4a07c297aa8e6916c59ee4796730775efa7",
    "aed209b": "aed209b8295952df1ea047c1872fda5aaaab5c5a",
}


@pytest.fixture(scope="session", params=COMMITS)
def release(request, run_folder):
    """A folder of the release's name, with its `backend/src` and its schema of the settings."""
    git, commit = [need_program("git"), "-C", REPOSITORY], COMMITS[request.param]
    if subprocess.run([*git, "cat-file", "-e", commit], capture_output=True).returncode:
        missing(f"the released commit {request.param} is not here; it needs a full git clone")

    def make(folder):
        folder.mkdir()
        archive = folder / "release.tar"
        run(*git, "archive", "-o", archive, commit, "backend/src", "docs/settings.schema.json")
        run(need_program("tar"), "-xf", archive, "-C", folder)
        run(sys.executable, "-m", "compileall", "-q", folder)  # Each hook starts it anew.

    return once(run_folder / request.param, make)


@pytest.fixture(scope="session")
def released(release):
    """The variables under which a new process runs the release."""
    variables = {"PYTHONPATH": release / "backend/src"}
    code = "import cuwheel; print(cuwheel.__file__)"
    assert run(sys.executable, "-P", "-c", code, env=variables).stdout.startswith(str(release))
    return variables
