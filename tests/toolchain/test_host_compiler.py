import pytest

from support.needs import need_program
from support.projects import plain_module, returning, run

WHICH = "#ifdef __clang__\n#define WHICH 2\n#else\n#define WHICH 1\n#endif\n"
# The hundreds show the C compiler, the tens the C++ compiler, and the ones nvcc's.
THREE_LANGUAGES = {
    "_m.cpp": plain_module(),
    "_cpp/m/c.c": WHICH + "int c(void) { int class = WHICH; return class; }\n",
    "_cpp/m/cpp.cpp": WHICH
    + 'extern "C" int c(); int cu();\n'
    + returning("100 * c() + 10 * WHICH + cu()"),
    "_cpp/m/cu.cu": WHICH + "__global__ void k() {}\n" + returning("WHICH", "cu"),
}
UNSET = dict.fromkeys(("CC", "CXX", "CUDAHOSTCXX", "NVCC_CCBIN"))


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, 111),
        ({"CC": "clang"}, 222),
        ({"CC": "gcc", "CXX": "ccache clang++"}, 122),
        ({"CXX": "clang++", "CUDAHOSTCXX": "g++"}, 121),
        ({"NVCC_CCBIN": "clang++"}, 112),
        ({"NVCC_PREPEND_FLAGS": "-ccbin clang++"}, 112),
    ],
)
def test_the_variables_choose_the_compilers(project, cuda13, tmp_path, env, expected):
    need_program("clang++")
    need_program("ccache")
    env = UNSET | env | {"CCACHE_DIR": tmp_path / "ccache"}
    assert project.write(THREE_LANGUAGES).build(env, archs="75").value() == expected


def test_a_compiler_too_new_for_the_toolkit_fails_early(project, cuda12):
    project.write(THREE_LANGUAGES)
    log = project.failure(UNSET | {"CXX": "g++ -U__GNUC__ -D__GNUC__=99"}, cuda="12", archs="75")
    assert "is gcc 99" in log
    assert "gcc 14 at most" in log
    assert "CUDAHOSTCXX=g++-14" in log
    assert "[1/" not in log


def test_a_compiler_that_does_not_exist_is_named(project):
    project.write({"_m.cpp": plain_module()})
    assert "CXX names g++-0, which was not found" in project.failure({"CXX": "g++-0"})
    assert "which is not executable" in project.failure({"CXX": project.root / "pyproject.toml"})


def test_a_distributions_flags_arrive_intact(project, cuda13):
    check = "#if _FORTIFY_SOURCE < 2 || !defined(__SSP_STRONG__)\n#error lost\n#endif\n"
    project.write(
        {n: check + text if "_cpp/" in n else text for n, text in THREE_LANGUAGES.items()}
    )
    flags = "-O2 -g -flto=auto -fstack-protector-strong -Wp,-U_FORTIFY_SOURCE,-D_FORTIFY_SOURCE=2"
    env = {"CFLAGS": flags, "CXXFLAGS": flags, "LDFLAGS": "-Wl,-z,relro -Wl,--as-needed,-z,now"}
    built = project.build(UNSET | env, archs="75")
    assert built.value() == 111
    assert "BIND_NOW" in run("readelf", "-d", built.binary()).stdout


def test_a_value_never_meets_a_shell(project, cuda13, tmp_path):
    text = f"a, 'b' $HOME `touch {tmp_path}/x` $(touch {tmp_path}/x);\\\\ \\\"größer\\\""
    source = f'#include <cstring>\nint same() {{ return !std::strcmp(TEXT, "{text}"); }}\n'
    project.write(
        {
            "_m.cpp": plain_module(),
            "_cpp/m.cu": source,
            "_cpp/m.cpp": source.replace("same", "also")
            + "int same();"
            + returning("same() + also()"),
        }
    )
    project.configure(f"[tool.cuwheel]\narchs = '75'\ndefines = ['''TEXT=\"{text}\"''']")
    assert project.build().value() == 2
    assert not (tmp_path / "x").exists()


def test_output_that_is_not_utf8_is_still_shown(project):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": b'#pragma GCC error "gr\xf6\xdfer"\n'})
    assert "src/pkg/_cpp/m.cpp:1" in project.failure()
