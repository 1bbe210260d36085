"""A log has plain lines, and only those that are news."""

import re

import pytest

from support.projects import KERNEL, cuwheel, plain_module, returning

SETUP_PY = "from setuptools import setup\nprint('from the script')\n{}\nsetup()"


def build(project, *arguments, status=0):
    command = ("build", "--no-isolation", "-C", "archs=75", *arguments)
    return cuwheel(*command, cwd=project.root, status=status).stderr


def test_a_build_with_no_change_prints_a_few_lines(project, tmp_path, cuda13):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": f"// {tmp_path}\n{KERNEL}"})
    project.configure("[tool.cuwheel]\ncuda = 13\narchs = '75+PTX'\nnvcc-flags = ['-Xptxas=-v']")
    first = project.build(verbose="false").log
    assert re.search(r"^\[\d/3\] cu13: nvcc _cpp/m.cu \([\d.]+ s\)\nptxas info", first, re.M)

    again = project.build(verbose="false", env={"PYTHONDONTWRITEBYTECODE": "1"}).log
    *_, held_back, summary = lines = again.splitlines()
    assert len(lines) <= 4, again
    assert "1 cached step had warnings or other messages; -C verbose=true" in held_back
    assert "0 steps run, 3 cached" in summary

    # A bare `-C verbose` arrives as an empty text.
    verbose = project.build(verbose="")
    assert verbose.ran == []
    assert "cu13: nvcc _cpp/m.cu (cached)\nptxas info" in verbose.log


def test_the_variable_is_in_no_key_even_of_a_script(project, tmp_path):
    compiler = tmp_path / "g++"
    compiler.write_text('#!/bin/sh\nexec g++ "$@"\n')
    compiler.chmod(0o755)
    project.write({"_m.cpp": plain_module() + returning(1)}).env = {"CXX": compiler}
    project.hook("build_wheel", project.output_folder())
    _, log = project.hook("build_wheel", project.output_folder(), env={"CUWHEEL_VERBOSE": "1"})
    assert "] c++ _m.cpp (cached)" in log
    assert "0 steps run" in log


@pytest.mark.slow
def test_the_frontends_chatter_needs_v_and_our_warnings_do_not(project, cuda12, cuda13):
    project.write({"_m.cpp": plain_module() + returning(1), "stray.cpp": ""})
    project.write({"/setup.py": SETUP_PY.format("")})
    log = build(project)
    assert "cuwheel: warning: src/pkg/stray.cpp is not built" in log
    for chatter in ("from the script", "Building wheel", "running bdist_wheel", "(cached)"):
        assert chatter not in log
    assert log.replace("\n", "").isprintable()

    log = build(project, "-v")
    for chatter in ("from the script", "Building wheel", "running bdist_wheel", "(cached)"):
        assert chatter in log
    assert log.replace("\n", "").isprintable()


def test_a_failure_shows_the_chatter_and_ends_with_the_cause(project, cuda12):
    project.write({"_m.cpp": "#error broken", "/setup.py": SETUP_PY.format("")})
    log = build(project, status=1)
    assert log.rindex("from the script") < log.index("#error broken")
    assert "Backend subprocess exited" not in log

    project.write({"/setup.py": SETUP_PY.format("raise KeyError('https://me:hunter22@a.invalid')")})
    log = build(project, status=1)
    assert "KeyError: 'https://****@a.invalid" in log
    assert "hunter22" not in log
