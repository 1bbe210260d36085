"""The released library, taken from the history, to run beside today's."""

import subprocess
import sys

import pytest

from support.environments import once
from support.needs import missing, need_program
from support.projects import REPOSITORY, run

RELEASE = "be04c4a07c297aa8e6916c59ee4796730775efa7"


@pytest.fixture(scope="session")
def release(run_folder):
    """A folder with the release's `backend/src` and its schema of the settings."""
    git = [need_program("git"), "-C", REPOSITORY]
    if subprocess.run([*git, "cat-file", "-e", RELEASE], capture_output=True).returncode:
        missing(f"the released commit {RELEASE[:7]} is not here; it needs a full git clone")

    def make(folder):
        folder.mkdir()
        archive = folder / "release.tar"
        run(*git, "archive", "-o", archive, RELEASE, "backend/src", "docs/settings.schema.json")
        run(need_program("tar"), "-xf", archive, "-C", folder)

    return once(run_folder / "release", make)


@pytest.fixture(scope="session")
def released(release):
    """The variables under which a new process runs the release."""
    variables = {"PYTHONPATH": release / "backend/src"}
    code = "import cuwheel; print(cuwheel.__file__)"
    assert run(sys.executable, "-P", "-c", code, env=variables).stdout.startswith(str(release))
    return variables
