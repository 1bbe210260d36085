"""Read the manual's examples, and follow them as a reader would."""

import re
import sys
from pathlib import Path

from support.projects import REPOSITORY, run

BLOCK = re.compile(r"(?:^`(\S+)`:\n\n)?^```(\w+)\n(.*?)^```$", re.M | re.S)


def blocks(page, language):
    found = BLOCK.findall((REPOSITORY / page).read_text())
    return [text for name, each, text in found if each == language and not name]


def follow(script, project, python=sys.executable):
    path = f"{Path(python).parent}:{project.env['PATH']}"
    return run("bash", "-ec", script, cwd=project.root, env=project.env | {"PATH": path}).stdout


def add_to_pyproject(project, text):
    with (project.root / "pyproject.toml").open("a") as pyproject:
        pyproject.write(f"\n{text}")
