"""``unity``: several sources compiled as one."""

import json

import pytest

from support.projects import KERNEL, cuwheel, plain_module, returning, warm_like_cold

UNITY = "[tool.cuwheel]\nunity = true\n"
SIZED = "#ifndef SIZE\n#define SIZE {size}\n#endif\nint {name}() {{ return SIZE; }}\n"
SUM = 'int a(), b(); extern "C" int c(), d();\n' + returning("a() + b() + c() + d()")


@pytest.fixture
def joined(project):
    return project.configure(UNITY).write(
        {
            "_m.cpp": plain_module() + SUM,
            "_cpp/m/a.cpp": SIZED.format(name="a", size=1),
            "_cpp/m/with space/b.cc": b"\xef\xbb\xbf" + SIZED.format(name="b", size=20).encode(),
            "_cpp/m/c.c": '#include "c.h"\n' + returning("new", "c"),
            "_cpp/m/c.h": "enum { new = 300 };",
            "_cpp/m/d.c": returning(4000, "d"),
        }
    )


def test_each_language_is_one_step_and_no_macro_reaches_the_next_source(joined):
    built = joined.build()
    assert built.ran == ["c++ _m.cpp and 2 more", "cc _cpp/m/c.c and 1 more", "link pkg._m"]
    assert built.value() == 4321
    edited = warm_like_cold(joined.write({"_cpp/m/c.h": "enum { new = 500 };"}))
    assert edited.ran == ["cc _cpp/m/c.c and 1 more", "link pkg._m"]
    assert edited.value() == 4521


def test_a_source_keeps_its_name_and_its_own_options(project):
    files = {"_cpp/m/a.cpp": returning("sizeof __FILE__", "a"), "_cpp/m/b.cpp": returning("B", "b")}
    project.write({"_m.cpp": plain_module() + "int a(), b();" + returning("a() + b()"), **files})
    built = project.configure(UNITY + 'files."**/b.cpp".defines = ["B=100"]').build()
    assert built.ran == ["c++ _cpp/m/b.cpp", "c++ _m.cpp and 1 more", "link pkg._m"]
    assert built.value() == 100 + len("src/pkg/_cpp/m/a.cpp\0")


def test_a_clash_of_static_names_gets_a_remedy_that_works(project):
    clashing = "static int helper() {{ return {0}; }}\nint f{0}() {{ return helper(); }}\n"
    project.write({f"_cpp/m/f{number}.cpp": clashing.format(number) for number in (1, 2)})
    project.write({"_m.cpp": plain_module() + "int f1(), f2();" + returning("f1() + f2()")})
    message = project.configure(UNITY).failure()
    assert "\nsrc/pkg/_cpp/m/f2.cpp:1:" in message
    assert 'unity = false under [tool.cuwheel.files."' in message
    assert project.configure(UNITY + 'files."**/f2.cpp".unity = false').build().value() == 3


def test_kernels_are_joined_and_many_sources_make_even_files(project, cuda13):
    project.write({"_m.cpp": plain_module(), "_cpp/m/k0.cu": KERNEL})
    project.write({f"_cpp/m/k{n}.cu": f"__global__ void k{n}() {{}}" for n in range(1, 18)})
    built = project.configure(UNITY).build(cuda="13", archs="75")
    assert [title[-10:] for title in built.ran if "nvcc" in title] == ["and 8 more"] * 2
    assert built.value() == 13


def test_editors_still_get_a_command_for_each_source(joined):
    cuwheel("plan", joined.root, "--compile-commands")
    commands = json.loads((joined.root / "compile_commands.json").read_text())
    assert len(commands) == 5
    for command in commands:
        assert command["arguments"][-1] == command["file"]
        assert (joined.root / command["file"]).is_file()
