"""Many files that start with the same headers of PyTorch read them once."""

import shutil

import pytest

from support.projects import plain_module, returning

pytestmark = pytest.mark.slow

FILES = 6  # The fewest that get a precompiled header.


@pytest.fixture
def many(project, torch, tmp_path):
    """A module of many files, and a compiler that notes its commands."""
    compiler = tmp_path / "g++"
    compiler.write_text(
        f'#!/bin/sh\necho "$@" >> {tmp_path}/log\nexec {shutil.which("g++")} "$@"\n'
    )
    compiler.chmod(0o755)
    project.env["CXX"] = compiler
    start = "#include <torch/library.h>\n"
    for number in range(FILES):
        body = returning("c10::Scalar(NUMBER).toInt()", f"f{number}")
        project.write({f"_cpp/m/f{number}.cpp": start + body})
    total = " + ".join(f"f{number}()" for number in range(FILES))
    declared = "".join(f"int f{number}();" for number in range(FILES))
    project.write({"_m.cpp": plain_module() + declared + returning(total)})
    # PyTorch's headers include this one, so only the precompiled header reads it.
    project.write({"_include/cassert": "#include_next <cassert>\n#define NUMBER 1\n"})
    return project.configure('[tool.cuwheel]\ncxx-flags = ["-O0", "-I", "src/pkg/_include"]')


def commands(project):
    log = project.root.parent / "log"
    lines = log.read_text().splitlines()
    log.unlink()
    return lines


def test_it_is_made_once_changes_no_byte_and_its_headers_are_watched(many):
    built = many.build(jobs="1")
    ran = commands(many)
    assert sum("c++-header" in line for line in ran) == 1
    assert sum("-include" in line.split() for line in ran) == FILES
    assert built.value() == FILES

    # A file that is compiled alone reads the headers itself.
    first = many.package / "_cpp/m/f0.cpp"
    first.write_text(first.read_text() + "// Edited.\n")
    alone = many.build(jobs="1")
    assert any(title.startswith("c++ _cpp/m/f0.cpp") for title in alone.ran)
    assert not any("precompiled" in line for line in commands(many))
    assert alone.wheel.read_bytes() == built.wheel.read_bytes()

    many.write({"_include/cassert": "#include_next <cassert>\n#define NUMBER 2\n"})
    assert (
        sum(not step["cached"] and "/f" in step["step"] for step in many.plan()["steps"]) == FILES
    )


@pytest.mark.parametrize(("jobs", "is_tried"), [(1, True), (FILES + 2, False)])
def test_it_is_not_made_where_all_files_start_at_once(many, jobs, is_tried):
    many.write({"_include/cassert": "#include <absent.h>\n"})  # So each compile ends early.
    assert "absent.h" in many.failure(jobs=str(jobs))
    assert any("c++-header" in line for line in commands(many)) is is_tried
