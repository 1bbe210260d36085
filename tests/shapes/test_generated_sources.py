"""Sources and headers that are not in the tree: generated ones, and those of a requirement."""

import json
import shutil

import pytest

from support.projects import plain_module, returning

GENERATOR = """\
import pathlib, sys
folder, number = pathlib.Path(sys.argv[1]), pathlib.Path("tools/number.in").read_text()
(folder / "deep").mkdir()
(folder / "deep/number.h").write_text(f"#define NUMBER {number}")
(folder / "value.cpp").write_text('#include "deep/number.h"\\nint value() { return NUMBER; }')
"""
TABLES = """
[tool.cuwheel]
generate = [["{python}", "tools/gen.py", "{generated}"]]

[tool.cuwheel.modules."pkg._m"]
sources = ["{generated}/*.cpp"]
"""


@pytest.fixture
def generating(project):
    files = {"_m.cpp": plain_module(), "/tools/gen.py": GENERATOR, "/tools/number.in": "1"}
    return project.write(files).configure(TABLES)


def test_it_runs_every_time_and_only_new_content_is_compiled(generating):
    before = generating.tree()
    first = generating.build()
    assert first.value() == 1
    assert generating.tree() == before
    assert generating.build().ran == []
    assert generating.unpacked_sdist().build().wheel.read_bytes() == first.wheel.read_bytes()
    built = generating.write({"/tools/number.in": "2"}).build()
    assert built.value() == 2
    assert built.ran == ["c++ {generated}/value.cpp", "link pkg._m"]


@pytest.mark.slow
def test_a_header_that_appears_or_goes_is_noticed(project):
    source = '#if __has_include("x.h")\n#include "x.h"\n#else\nint value() { return 0; }\n#endif\n'
    project.write({"_m.cpp": plain_module() + source})
    write = "import sys; open(sys.argv[1], 'w').write('int value() { return 9; }')"
    for name, expected in (("y.h", 0), ("x.h", 9), ("y.h", 0)):
        command = ["{python}", "-c", write, "{generated}/" + name]
        project.configure(f"[tool.cuwheel]\ngenerate = [{command}]")
        assert project.build().value() == expected


def test_a_whole_module_may_be_generated_and_no_shell_reads_the_words(project):
    write = "import sys; open(sys.argv[1], 'w').write(sys.argv[2] + sys.argv[3])"
    text = returning('sizeof "$HOME `id`; *"')
    command = ["{python}", "-c", write, "{generated}/m.cpp", plain_module("made"), text]
    toml = f'generate = [{json.dumps(command)}]\nmodules.made.sources = ["{{generated}}/m.cpp"]'
    assert project.configure(f"[tool.cuwheel]\n{toml}").build().value("made") == 14


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("gen.py", "bad.py", "generate: `{python} tools/bad.py {generated}` failed with status 1"),
        (
            '"{python}", "tools',
            '"python3 tools',
            "generate: `python3 tools/gen.py {generated}` cannot",
        ),
        ("*.cpp", "*.cc", 'modules."pkg._m".sources: {generated}/*.cc matches no source'),
        ("*.cpp", "*", 'modules."pkg._m".sources: {generated}/* does not end like a source'),
        (
            "generate =",
            "# ",
            'modules."pkg._m".sources: no command fills {generated}',
        ),
    ],
)
def test_a_mistake_names_its_key(generating, old, new, expected):
    generating.write({"/tools/bad.py": "raise SystemExit('no such table')"})
    log = generating.configure(TABLES.replace(old, new)).failure()
    assert f"pyproject.toml: tool.cuwheel.{expected}" in log
    assert ("no such table" in log) == ("bad" in new)


@pytest.mark.slow
def test_an_sdist_that_lacks_what_a_generator_reads_gets_a_warning(generating):
    assert "cuwheel: warning" not in generating.hook("build_sdist", generating.output_folder())[1]
    generating.write({"/tools/gen.py": GENERATOR.replace("tools/number.in", "number.txt")})
    generating.write({"/number.txt": "1"})
    log = generating.hook("build_sdist", generating.output_folder())[1]
    assert "the sdist may not build" in log
    assert "number.txt" in log
    generating.write({"/MANIFEST.in": "include number.txt"})
    assert "cuwheel: warning" not in generating.hook("build_sdist", generating.output_folder())[1]


@pytest.mark.slow
def test_headers_and_sources_of_a_requirement_are_cached_wherever_it_lies(project, tmp_path):
    (tmp_path / "a/vendor/include").mkdir(parents=True)
    (tmp_path / "a/vendor/include/v.h").write_text("#define NUMBER 6")
    (tmp_path / "a/vendor/v.cpp").write_text("#include <v.h>\n" + returning("NUMBER"))
    project.write({"_m.cpp": plain_module()}).configure("""
        [tool.cuwheel.modules."pkg._m"]
        include-dirs = ["{site}/vendor/include"]
        sources = ["{site}/vendor/*.cpp"]
    """)
    assert project.build({"PYTHONPATH": tmp_path / "a"}).value() == 6
    shutil.move(tmp_path / "a", tmp_path / "b")
    assert project.build({"PYTHONPATH": tmp_path / "b"}).ran == []
    (tmp_path / "b/vendor/include/v.h").write_text("#define NUMBER 7")
    assert project.build({"PYTHONPATH": tmp_path / "b"}).value() == 7
    assert "cuwheel: warning" not in project.hook("build_sdist", project.output_folder())[1]
    shutil.rmtree(tmp_path / "b/vendor/include")
    assert "{site}/vendor/include is no folder" in project.failure({"PYTHONPATH": tmp_path / "b"})
    assert "include-dirs: no folder on the build's import path holds vendor" in project.failure()


@pytest.mark.slow
def test_a_leftover_that_hides_a_generated_header_stops_the_build(generating):
    generating.write(
        {"deep/number.h": "#define NUMBER 1", "_cpp/m.cpp": '#include "deep/number.h"'}
    )
    generating.build()
    log = generating.write({"/tools/number.in": "2"}).failure()
    assert "src/pkg/deep/number.h differs from {generated}/deep/number.h" in log


@pytest.mark.parametrize("names", [("_n.pyx.in", "_n.pyx"), ("x.h.gch", "x.h")])
def test_a_leftover_beside_its_source_stops_the_build(project, names):
    project.write(dict.fromkeys(names, "") | {"_m.cpp": plain_module()})
    assert "in place of" in project.failure()
    project.configure(f"[tool.cuwheel]\nexclude-sources = ['src/pkg/{names[0]}']")
    assert project.plan()["modules"]
