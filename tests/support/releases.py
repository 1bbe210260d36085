"""Run ``cuwheel release`` on a small project, and read what it delivers."""

import re
import shutil
from pathlib import Path

from support.needs import need_module, need_program
from support.projects import Built, cuwheel

BOTH = ("--machine", "x86_64,aarch64")
ONE = ("--python", "3.12")
# The command's own traceback, or a hook's. An error may quote that of the project's code.
CRASH = re.compile(r'^Traceback|File ".*/cuwheel/(?!_release/import_modules)(_|backend\.py)', re.M)


def need_release_tools():
    for name in ("auditwheel", "rattler", "twine"):
        need_module(name)
    need_program("qemu-aarch64")


def release(project, *arguments, env=None, status=0):
    done = cuwheel("release", *arguments, cwd=project.root, env=env, status=status)
    assert not CRASH.search(done.stderr), done.stderr
    assert not status or "cuwheel: error: " in done.stderr, done.stderr
    return done


def rows(done):
    """The table, by each wheel's tags: archs, glibc, driver and how it was tested."""
    table = {}
    for line in done.stdout.splitlines()[2:]:
        file, _size, *facts = re.split(" {2,}", line)
        table[file.removeprefix("dist/pkg-1.0-").removesuffix(".whl")] = facts
    return table


def delivered(project):
    return {file.name: file.read_bytes() for file in project.root.glob("dist/*")}


def unpacked(project, pattern, folder):
    (wheel,) = project.root.glob(f"dist/{pattern}.whl")
    folder.mkdir()
    return Built(Path(shutil.copy(wheel, folder)), "").site


def checked_by(project, code, settings="", table=""):
    """Have the release itself run some code against each installed wheel."""
    command = 'test-command = "python {project}/check.py"'
    project.write({"/check.py": code})
    return project.configure(f"{settings}\n[tool.cuwheel.release]\n{command}\n{table}")
