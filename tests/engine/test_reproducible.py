"""The same tree gives the same bytes from any folder, with no help from the cache."""

import os
import sys

import pytest

from support.projects import PYX, Project, cuwheel, plain_module

EPOCH = {"SOURCE_DATE_EPOCH": 1_700_000_000}

# Without care, these two kernels get one symbol, or a symbol that names the build folder.
ANONYMOUS = """\
#include <cassert>
namespace {{
__global__ void mark(int* out) {{ assert(out); *out = {number}; }}
}}
int {name}() {{
  int *out, result = -1;
  if (cudaMalloc(&out, sizeof(int))) return -1;
  mark<<<1, 1>>>(out);
  cudaMemcpy(&result, out, sizeof(int), cudaMemcpyDeviceToHost);
  return result;
}}
"""
TWINS = {
    "_cpp/m/one/op.cu": ANONYMOUS.format(name="one", number=1),
    "_cpp/m/two/op.cu": ANONYMOUS.format(name="two", number=2),
    "_cpp/m/both.cpp": "int one(); int two();\nint value() { return 10 * one() + two(); }\n",
}


def in_two_folders(tmp_path, files):
    first = Project(tmp_path / "a").write(files)
    old = os.umask(0o077)
    try:
        second = Project(tmp_path / "some where,else/größer/b").write(files)
    finally:
        os.umask(old)
    return first, second


@pytest.mark.slow
def test_wheels_sdists_and_merged_wheels(tmp_path, cuda12, cuda13):
    results = []
    for project in in_two_folders(tmp_path, {"_m.cpp": plain_module(), **TWINS}):
        halves = [
            project.build(EPOCH, cuda=major, archs="75", cache="off", rdc=rdc).wheel
            for major, rdc in (("12", "false"), ("13", "true"))
        ]
        merged = project.output_folder()
        cuwheel("merge", *halves, "-o", merged, env=EPOCH)
        archives = [*halves, *merged.glob("*.whl"), project.sdist(EPOCH)]
        results.append([archive.read_bytes() for archive in archives])
    assert [a == b for a, b in zip(*results, strict=True)] == [True] * 4


@pytest.mark.slow
def test_a_debug_build_of_cython_and_cuda(tmp_path, cuda13):
    source = "#include <cuda/std/cassert>\n__global__ void k() {}\nint value() { return 1; }\n"
    files = {"_m.pyx": "from libc.stdlib cimport abs\n" + PYX, "_cpp/m.cu": source}
    first, second = (
        project.build(EPOCH, archs="75", debug="true", cache="off")
        for project in in_two_folders(tmp_path, files)
    )
    binary = first.binary().read_bytes()
    assert binary == second.binary().read_bytes()
    assert [
        path for path in (tmp_path, sys.prefix, cuda13.root) if bytes(str(path), "utf-8") in binary
    ] == []


def test_the_same_tree_in_a_new_folder_runs_no_step(tmp_path, cuda13):
    first, second = in_two_folders(tmp_path, {"_m.pyx": PYX, **TWINS})
    wheel = first.build(archs="75").wheel
    again = second.build(archs="75")
    assert again.ran == []
    assert again.wheel.read_bytes() == wheel.read_bytes()


@pytest.mark.gpu
@pytest.mark.parametrize("rdc", ["false", "true"])
@pytest.mark.parametrize("major", ["12", "13"])
def test_anonymous_kernels_in_files_of_one_name_each_run(project, request, major, rdc):
    request.getfixturevalue(f"cuda{major}")
    project.write({"_m.pyx": PYX, **TWINS})
    assert project.build(EPOCH, cuda=major, archs="native", rdc=rdc).value() == 12
