"""A terminal shows what is running, and is left with just the lines that a log would have."""

import os
import re
import subprocess
import sys

import pytest

from support.projects import environment, plain_module, returning
from support.terminal import Terminal

ENDED = re.compile(r"ended with \d+")
LIVE = re.compile(r"steps left|\(\d+ s\)")
# The compiler waits for the test, which so can look at a step that is running.
WAITING = '#!/bin/sh\nwhile [ ! -e "{go}" ]; do sleep 0.05; done\nexec "$@"\n'


@pytest.fixture
def terminal(tmp_path_factory):
    opened = []

    def open_terminal(command, cwd, **options):
        opened.append(Terminal(tmp_path_factory.mktemp("t") / "s", command, cwd, **options))
        return opened[-1]

    yield open_terminal
    for each in opened:
        each.close()


@pytest.fixture
def held(project, tmp_path):
    """A project whose compile of m.cpp has a warning, and starts once `go` exists."""
    project.go, launcher = tmp_path / "go", tmp_path / "launcher"
    launcher.write_text(WAITING.format(go=project.go))
    launcher.chmod(0o755)
    source = f'#warning "of {tmp_path.name}"\n{returning(1)}'
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": source})
    return project.configure(f"[tool.cuwheel]\nlauncher = '{launcher}'\njobs = 2\ncache = false")


def test_a_backend_shows_its_running_steps_and_takes_them_away(held, terminal):
    held.write({"/MANIFEST.in": "include absent.txt"})  # setuptools warns of it meanwhile.
    window = terminal(held.hook_command("build_wheel", held.output_folder()), held.root)
    shown = window.wait_for(re.compile(r"^  c\+\+ _cpp/m.cpp \([1-9]\d* s\)", re.M))
    assert re.search(r"^building \[-{20}\] 3 of 3 steps left \(\d+ s\)", shown, re.M)
    held.go.touch()
    shown = window.wait_for(ENDED)
    assert "ended with 0" in shown
    assert not LIVE.search(shown), shown
    assert re.search(r"^\[\d/3\] c\+\+ _cpp/m.cpp \([\d.]+ s\)\s*\n.*: warning: #warn", shown, re.M)
    assert re.search(r"^warning: no files found matching 'absent.txt' *$", shown, re.M)


def test_cuwheel_build_relays_the_live_lines_and_ctrl_c_clears_them(held, terminal, cuda12):
    command = [sys.executable, "-m", "cuwheel", "build", "--no-isolation", "-C", "archs=75"]
    window = terminal(command, held.root)
    shown = window.wait_for(re.compile(r"^  cu12: c\+\+ _cpp/m.cpp \(\d+ s\)", re.M))
    assert "CUDA 12; then CUDA 13, the merge" in shown
    window.press("C-c")
    shown = window.wait_for(ENDED)
    assert not LIVE.search(shown), shown
    assert re.search(r"cuwheel: interrupted\s+ended with 130$", shown), shown
    assert "Traceback" not in shown


def test_live_lines_fit_hide_credentials_and_spare_a_prompt(terminal, tmp_path):
    code = """if True:
        from cuwheel._console.progress import working
        with working("https://me:hunter22@example.invalid/", 30, "steps") as progress:
            for number in range(30):
                progress.start(number, "x" * 100)
            input("passphrase: ")
        """
    window = terminal([sys.executable, "-c", code], tmp_path, columns=90, rows=10)
    lines = window.wait_for(re.compile(r"x \([1-9]\d* s\)")).splitlines()
    assert lines[0].rstrip() == "passphrase:"
    assert lines[1].startswith("https://****@example.invalid/ [")
    assert lines[-1].strip() == "and 27 more"
    assert len(lines) == 6


@pytest.mark.parametrize(
    ("variables", "is_live"), [({}, True), ({"TERM": "dumb"}, False), ({"CI": "true"}, False)]
)
def test_a_terminal_that_is_a_log_gets_no_codes(variables, is_live):
    code = """if True:
        from cuwheel._console.progress import screen, working
        with working("work"):
            screen.redraw()
            screen.write("news")
        """
    ours, theirs = os.openpty()
    variables = environment({"TERM": "xterm", "CI": None} | variables)
    subprocess.run([sys.executable, "-c", code], stderr=theirs, env=variables, check=True)
    shown = os.read(ours, 2**16)
    os.close(ours)
    os.close(theirs)
    assert (shown != b"news\r\n") == is_live
