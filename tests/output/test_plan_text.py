"""``cuwheel plan`` says what the toolkit lacks, and does not repeat itself."""

import pytest

from support.projects import cuwheel, plain_module, returning


def text(project, *arguments):
    return cuwheel("plan", *arguments, cwd=project.root).stdout


def test_steps_that_never_ran_are_counted_and_not_listed(project, tmp_path):
    def source(name):
        return {f"_cpp/m/{name}.cpp": f"// {tmp_path}\n{returning(1, name)}"}

    project.write({"_m.cpp": plain_module()} | source("value") | source("b"))
    assert text(project).endswith("would run, since they are not in the cache; -v lists them\n")
    assert "  c++ _cpp/m/b.cpp: not in the cache\n" in text(project, "-v")
    step = {"step": "c++ _cpp/m/b.cpp", "cached": False, "reason": "not in the cache"}
    assert step | {"cause": "new"} in project.plan()["steps"]

    project.build()
    project.write({"_cpp/m/b.cpp": returning(2, "b")} | source("c") | source("d"))
    assert text(project).endswith(
        "4 of 6 steps would run\n"
        "  c++ _cpp/m/b.cpp: src/pkg/_cpp/m/b.cpp changed\n"
        "  3 more are not in the cache, or wait for others; -v lists them\n"
    )


def test_it_says_what_the_toolkit_lacks(project, cuda12):
    if any(cuda12.library(name) for name in ("cufile", "nvjpeg", "nppc", "cupti")):
        pytest.skip("this toolkit has the parts that the test wants it to lack")
    header = "#include <nvjpeg.h>\n#include <cuda_runtime.h>\n#ifdef X\n#include <npp.h>\n#endif"
    project.write({"_m.cpp": '#include "a.h"\n' + plain_module(), "_include/a.h": header})
    project.write({"/native/CMakeLists.txt": "target_link_libraries(core CUDA::cupti)"})
    settings = "[tool.cuwheel]\ncuda = 12\narchs = '75'\nlibraries = ['cufile']\n"
    project.configure(f"{settings}[tool.cuwheel.cmake.core]\nsource = 'native'")
    assert [lack["part"] for lack in project.plan()["lacks"]] == ["cufile", "nvjpeg", "cupti"]
    shown = text(project)
    assert "the toolkit lacks cufile, and the project links cufile\n" in shown
    assert "the toolkit lacks nvjpeg, and src/pkg/_include/a.h includes nvjpeg.h\n" in shown
    assert f"`cuwheel toolkit install {cuda12.release} --with nvjpeg`" in shown
