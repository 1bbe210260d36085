"""Every released name, parameter, flag and key is still there."""

import functools
import json
import re
import sys
from pathlib import Path

from compatibility.settings_keys import settings_keys
from support.projects import REPOSITORY, cuwheel, run


def public_names(variables=None):
    script = Path(__file__).with_name("public_names.py")
    return json.loads(run(sys.executable, "-P", script, env=variables).stdout)


def help_text(command, variables=None):
    return cuwheel(*command, "--help", env={"NO_COLOR": 1} | (variables or {})).stdout


def flags(text):
    spellings = " ".join(re.findall(r"^  (-.*?)(?:  |$)", text, re.M))
    return set(re.findall(r"(?<!\S)--?\w[\w-]*", spellings))


@functools.cache
def todays_flags(command):
    return flags(help_text(command))


def commands(variables, command=()):
    """This command and all below it, each with its flags."""
    text = help_text(command, variables)
    yield command, flags(text)
    for word in re.findall(r"^    ([a-z-]+)(?:  |$)", text, re.M):
        yield from commands(variables, (*command, word))


def test_python_names_and_parameters(released):
    old, new = public_names(released), public_names()
    assert "cuwheel.load takes archs by keyword" in old["offers"]
    assert sorted(set(old["offers"]) - set(new["offers"])) == []
    newly_required = [each for each in new["requires"] if each not in old["requires"]]
    assert [(path, name) for path, name in newly_required if path in old["offers"]] == []


def test_commands_and_flags(released):
    old = dict(commands(released))
    assert "--size" in old["cache", "prune"]
    lost = {command: each - todays_flags(command) for command, each in old.items()}
    assert {command: each for command, each in lost.items() if each} == {}


def test_settings_keys(release):
    old = settings_keys(release)
    assert ("modules", "*", "sources") in old
    assert old - settings_keys(REPOSITORY) == set()
