"""A release's fixed date stays out of the version that setuptools-scm makes."""

import time

import pytest

from cuwheel._release.logs import Log
from cuwheel._release.shell import neutral_shell
from cuwheel._release.source import build_source
from support.needs import need_program
from support.projects import run

PYPROJECT = """
[build-system]
requires = ["setuptools-scm>=8"]
build-backend = "cuwheel.backend"
[project]
name = "pkg"
dynamic = ["version"]
[tool.setuptools_scm]
"""


@pytest.mark.slow
def test_only_a_tree_with_changes_gets_todays_date(project, tmp_path, monkeypatch):
    def source():
        with neutral_shell():
            return build_source(project.root, {}, tmp_path, Log(tmp_path, "sdist"))

    project.write({"/pyproject.toml": PYPROJECT})
    git = [need_program("git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"], ["tag", "v1.0"]):
        run(*git, *command, cwd=project.root)
    tagged = source()
    assert tagged.version == "1.0"
    assert tagged.sdist.read_bytes()[4:8] == (1577836800).to_bytes(4, "little")  # gzip's date.

    project.write({"__init__.py": "CHANGED = True"})
    days = [time.strftime(".d%Y%m%d", time.gmtime())]
    version = source().version
    days.append(time.strftime(".d%Y%m%d", time.gmtime()))
    assert version.endswith(tuple(days))

    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
    assert source().version.endswith(".d20231114")
