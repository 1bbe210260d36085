"""A step depends on the programs and libraries that were found, not on the lists that led there."""

import os
import platform
import shutil

import pytest

from cuwheel._engine import library_search
from cuwheel._engine.stage import open_stage
from support.needs import need_program
from support.projects import KERNEL, PYX, plain_module, returning, run

_, GLIBC = platform.libc_ver()
pytestmark = pytest.mark.skipif(
    tuple(map(int, GLIBC.split(".")[:2])) < (2, 35), reason="this loader does not tell its searches"
)


def test_other_lists_that_lead_to_the_same_files_rerun_nothing(project, tmp_path, cuda13):
    project.write({"_m.pyx": PYX, "_cpp/m.cu": KERNEL})
    folders = os.environ["PATH"]
    first = {
        "PATH": f"{tmp_path}/later:/usr/bin:/bin:{folders}",
        "LD_LIBRARY_PATH": tmp_path / "later",
    }
    project.build(first, archs="75")
    (tmp_path / "later").mkdir()
    (tmp_path / "later/libunused.so.1").touch()
    assert project.build(first, archs="75").ran == []
    assert project.build(first | {"LD_LIBRARY_PATH": None}, archs="75").ran == []
    if os.path.realpath("/bin") == "/usr/bin":
        second = {
            "PATH": f"/bin:/usr/bin:{folders}",
            "LD_LIBRARY_PATH": f"{tmp_path}/a/:{tmp_path}",
        }
        assert project.build(second, archs="75").ran == []


@pytest.mark.parametrize("below", ["", "glibc-hwcaps/x86-64-v2"])
def test_another_copy_of_a_library_that_the_compiler_loads_reruns_its_steps(
    project, tmp_path, below
):
    project.write({"_m.cpp": plain_module() + returning(1)})
    folder = tmp_path / "libraries" / below
    folder.mkdir(parents=True)
    variables = {"LD_LIBRARY_PATH": tmp_path / "libraries"}
    project.build(variables)
    shutil.copy(run("gcc", "-print-file-name=libm.so.6").stdout.strip(), folder)
    assert "c++ _m.cpp" in project.build(variables).ran


def test_the_loaders_cache_counts_only_for_the_libraries_in_question(tmp_path, monkeypatch):
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin") or need_program("ldconfig")

    def candidates():
        run(ldconfig, "-X", "-i", "-C", tmp_path / "cache", tmp_path / "lib")
        with open_stage() as stage:
            return library_search.Loader(stage, {}).candidates("libm.so.6")

    def add(name):
        run(
            "gcc",
            "-shared",
            "-xc",
            os.devnull,
            f"-Wl,-soname,{name}",
            "-o",
            tmp_path / "lib" / name,
        )

    monkeypatch.setattr(library_search, "LOADER_CACHE", tmp_path / "cache")
    (tmp_path / "lib").mkdir()
    before = candidates()
    add("libunused.so.1")
    assert before
    assert candidates() == before
    add("libm.so.6")
    assert candidates()[0].startswith(f"{tmp_path}/lib/libm.so.6 ")
