"""Tables for a system, a machine or a major, which may add modules or leave sources out."""

import tarfile

import pytest

from cuwheel._settings.configuration import Configuration
from cuwheel._settings.platforms import Platform, this_platform
from cuwheel.errors import ProjectError
from support.projects import plain_module, returning

HERE = this_platform().machine
OTHER = "aarch64" if HERE == "x86_64" else "x86_64"


def configured(tables):
    return Configuration({"tool": {"cuwheel": tables}})


def test_the_system_the_machine_and_the_major_are_read_in_that_order():
    configuration = configured(
        {
            "defines": ["ALL"],
            "archs": "75",
            "cu13": {"defines": ["CU13"]},
            "ARM64": {"defines": ["ARM"], "archs": "90"},
            "Linux": {"defines": ["LINUX"], "archs": "80"},
            "windows": {"defines": ["WINDOWS"]},
        }
    )
    arm = configuration.on(Platform("linux", "aarch64")).settings(13)
    assert arm.options.defines == ("ALL", "LINUX", "ARM", "CU13")
    assert arm.archs == "90"
    windows = configuration.on(Platform("windows", "x86_64")).settings()
    assert windows.options.defines == ("ALL", "WINDOWS")
    assert windows.archs == "75"


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"arch64": {"defines": ["A"]}}, "did you mean aarch64"),
        ({"aarch64": {}, "arm64": {}}, "another table is for aarch64"),
        ({"linux": {"jobs": 2}}, "does not go here"),
    ],
)
def test_a_wrong_table_is_refused(tables, message):
    with pytest.raises(ProjectError, match=message):
        configured(tables)


def test_each_machine_builds_its_own_files_and_the_sdist_holds_all(project):
    project.write({"_m.cpp": plain_module(), "_theirs.cpp": "#error for the other machine"})
    project.write({"/csrc/here.cpp": returning("WIDTH"), "/csrc/other.cpp": "#error likewise"})
    project.write({"/simd/more.cpp": '#include "../deep/more.h"', "/deep/more.h": ""})
    project.configure(f"""
        [tool.cuwheel.modules."pkg._m"]
        sources = ["csrc/*.cpp"]
        [tool.cuwheel.modules."pkg._theirs"]
        defines = ["THEIRS"]
        [tool.cuwheel.files."csrc/other.cpp"]
        cxx-flags = ["-mno-such-flag"]
        [tool.cuwheel.{HERE}]
        exclude-sources = ["csrc/other.cpp", "src/pkg/_theirs.cpp"]
        defines = {{ WIDTH = 8 }}
        [tool.cuwheel.{OTHER}]
        exclude-sources = ["csrc/here.cpp"]
        modules."pkg._m".sources = ["simd/more.cpp"]
    """)
    built = project.unpacked_sdist().build()
    assert built.names == {"pkg/__init__.py", "pkg/_m.so"}
    assert built.value() == 8
    assert "cuwheel: warning" not in built.log
    with tarfile.open(project.sdist()) as archive:
        names = {name.removeprefix("pkg-1.0/") for name in archive.getnames()}
    assert {"csrc/other.cpp", "simd/more.cpp", "deep/more.h", "src/pkg/_theirs.cpp"} <= names


@pytest.mark.slow
def test_a_module_may_exist_for_one_major_only(project, cuda12, cuda13):
    project.write({"_old.cpp": plain_module("_old") + returning(12)})
    project.write({"/csrc/new.cpp": plain_module("new") + returning(13)})
    project.configure("""
        [tool.cuwheel.cu12]
        archs = "75"
        [tool.cuwheel.cu13]
        exclude-sources = ["src/pkg/_old.cpp"]
        modules."pkg.new".sources = ["csrc/new.cpp"]
    """)
    merged = project.unpacked_sdist().merged()
    binaries = {name for name in merged.names if name.endswith(".so")}
    assert binaries == {"pkg/cu12/_old.so", "pkg/cu13/new.so"}
    assert merged.output("import pkg.new; print(pkg.new.get())", PKG_CUDA_MAJOR=13) == "13"
