"""No program outlives a release."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.releases import ONE, checked_by, delivered, release, rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("release_tools")]


LINGERING = """
import os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
orphan = subprocess.check_output("setsid sleep 600 > /dev/null & echo $!", shell=True, text=True)
with open(__file__ + ".new", "w") as file:
    print(os.getpid(), orphan, file=file)
os.rename(file.name, __file__ + ".numbers")
time.sleep(int(os.environ["SECONDS_TO_STAY"]))
"""


def is_running(number):
    try:
        return ") Z " not in Path(f"/proc/{number}/stat").read_text()
    except OSError:
        return False


def test_nothing_to_compile_gives_one_wheel_and_no_program_outlives_the_release(project):
    checked_by(project.write({"__init__.py": "x = 1"}), LINGERING)
    done = release(project, "--python", "3.12,3.14t", env={"SECONDS_TO_STAY": "0"})
    assert rows(done) == {"py3-none-any": ["none", "any", "none", "imports, test-command"]}
    assert delivered(project)
    for number in (project.root / "check.py.numbers").read_text().split():
        assert not is_running(number)


def test_no_program_outlives_a_release_that_is_stopped(project):
    checked_by(project.write({"__init__.py": "x = 1"}), LINGERING)
    command = [sys.executable, "-m", "cuwheel", "release", *ONE]
    variables = os.environ | {"SECONDS_TO_STAY": "600"}
    numbers = project.root / "check.py.numbers"
    with subprocess.Popen(command, cwd=project.root, env=variables) as process:
        while process.poll() is None and not numbers.exists():
            time.sleep(0.1)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 130
    assert not delivered(project)
    for number in numbers.read_text().split():
        assert not is_running(number)
