"""GPU code is compiled and shipped once for all PyTorch releases, and only where it is the same."""

import re
import subprocess

import pytest

from cuwheel._planner.gpu_proof import difference, read_proof
from cuwheel._settings.values import OLDEST_TORCH
from support.needs import need_module
from support.projects import Project, cuwheel, plain_module
from support.torch_sources import NEWEST_TORCH

pytestmark = pytest.mark.slow

ARCHS = "75,80,90"
VERSION = "#include <torch/version.h>\n"
# Its host code differs in each release. Its kernel's name holds the archs, as those of CUB do.
SAME = """\
#include <c10/util/Half.h>
#include <torch/version.h>
__constant__ float factor = 2;
namespace {
template <int... archs> __global__ void same(c10::Half* x) {
  *x = factor * float(*x);
#if __CUDA_ARCH__ == 800
  __nanosleep(1);
#endif
}
}
int value() {
  c10::Half *x, result = 500;
  if (cudaMalloc(&x, sizeof result)) return TORCH_VERSION_MINOR;
  cudaMemcpy(x, &result, sizeof result, cudaMemcpyDefault);
  same<__CUDA_ARCH_LIST__><<<1, 1>>>(x);
  cudaMemcpy(&result, x, sizeof result, cudaMemcpyDefault);
  return int(float(result)) + TORCH_VERSION_MINOR;
}
"""
# Each of these has one form under the oldest release, and another under all later ones.
IS_OLDEST = f"(TORCH_VERSION_MINOR == {OLDEST_TORCH.minor})"
DIFFERING = {
    "minor": f"__global__ void minor_(int* x) {{ *x = {IS_OLDEST}; }}",
    "one_arch": f"""
        constexpr int is_oldest = {IS_OLDEST};
        __global__ void one_arch(int* x) {{
        #if __CUDA_ARCH__ == 800
          *x = is_oldest;
        #endif
        }}""",
    "layout": f"""
        struct Shape {{ char first[{IS_OLDEST} ? 4 : 8]; int size; }};
        __global__ void layout(Shape shape, int* x) {{ *x = shape.size; }}""",
    "other_archs": f"""
        __global__ void other_archs(int* x) {{
        #if __CUDA_ARCH__ == 750 && !{IS_OLDEST}
          *x = 1;
        #endif
        }}""",
    "target": f"""
        #include <nv/target>
        __global__ void target(int* x) {{
          NV_IF_TARGET(NV_IS_EXACTLY_SM_80, (*x = {IS_OLDEST};))
        }}""",
    "variable": f"__device__ int variable = 1 + {IS_OLDEST};",
}


@pytest.fixture(scope="module")
def releases(torch, archs):
    """The oldest, the installed one and the newest."""
    need_module("remotezip")
    cuwheel("toolkit", "install", "--torch", f"{OLDEST_TORCH},{NEWEST_TORCH}")
    return [str(OLDEST_TORCH), ".".join(torch.__version__.split(".")[:2]), str(NEWEST_TORCH)]


def with_same(project):
    return project.write({"_m.cpp": VERSION + plain_module(), "_cpp/m/same.cu": SAME})


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    project = with_same(Project(tmp_path_factory.mktemp("mixed") / "project"))
    project.write({f"_cpp/m/{name}.cu": VERSION + code for name, code in DIFFERING.items()})
    return project.write({"_cpp/m/plain.cu": "__global__ void plain(int* x) { *x = 7; }"})


@pytest.fixture(scope="module")
def shared(mixed, releases):
    return mixed.build(torch=",".join(releases), archs=ARCHS)


def binary_for(built, release):
    return built.binary(f"pkg/_m/torch{release.replace('.', '_')}")


def section(binary, name):
    from elftools.elf.elffile import ELFFile

    with binary.open("rb") as stream:
        found = ELFFile(stream).get_section_by_name(name)
        return found.data() if found else b""


def fatbins_used(binary):
    """Follow the pointers that a binary hands to the CUDA runtime, into the library beside it."""
    from elftools.elf.elffile import ELFFile

    (library,) = binary.parent.glob("lib*.gpu_code.so")
    with binary.open("rb") as stream, library.open("rb") as other:
        elf, code = ELFFile(stream), ELFFile(other)
        wrappers, data = elf.get_section_by_name(".nvFatBinSegment"), section(library, ".nv_fatbin")
        base = code.get_section_by_name(".nv_fatbin")["sh_addr"]
        by_place = {}
        for relocation in elf.get_section_by_name(".rela.dyn").iter_relocations():
            if 0 <= relocation["r_offset"] - wrappers["sh_addr"] < wrappers["sh_size"]:
                name = elf.get_section_by_name(".dynsym").get_symbol(relocation["r_info_sym"]).name
                (symbol,) = code.get_section_by_name(".dynsym").get_symbol_by_name(name)
                start = symbol["st_value"] - base
                by_place[relocation["r_offset"]] = data[start : start + symbol["st_size"]]
    return [by_place[place] for place in sorted(by_place)]


@pytest.mark.parametrize("index", [0, 1, 2])
def test_each_release_gets_the_gpu_code_of_a_build_for_it_alone(mixed, shared, releases, index):
    alone = binary_for(mixed.build(torch=releases[index], archs=ARCHS), releases[index])
    binary = binary_for(shared, releases[index])
    assert section(binary, ".nv_fatbin") == b""
    assert b"".join(fatbins_used(binary)) == section(alone, ".nv_fatbin")
    # The names under which the host code asks for its kernels and variables.
    assert section(binary, ".rodata") == section(alone, ".rodata")


def test_equal_code_is_compiled_and_stored_once(shared, releases):
    used = [fatbins_used(binary_for(shared, release)) for release in releases]
    distinct = {*used[0], *used[1], *used[2]}
    assert len(distinct) == 2 + 2 * len(DIFFERING)
    library = shared.site / "pkg/_m/libpkg._m.gpu_code.so"
    assert len(section(library, ".nv_fatbin")) == sum(map(len, distinct))
    whole = [title for title in shared.ran if re.fullmatch(r"nvcc .*[^)]", title)]
    assert len(whole) == len(distinct)
    assert shared.record["builds"][0]["archs"] == ["sm_75", "sm_80", "sm_90"]


def test_the_build_says_which_file_differs_and_why(shared, releases):
    start = f"for PyTorch {releases[1]} gets GPU code of its own: against PyTorch {releases[0]}, "
    causes = dict(re.findall(rf"(\w+)\.cu {start}(.*)", shared.log))
    assert causes == {
        "minor": "the PTX of _Z6minor_Pi differs for compute_90",
        "one_arch": "the PTX of _Z8one_archPi differs for compute_80",
        "layout": "the PTX of _Z6layout5ShapePi differs for compute_90",
        "other_archs": "its text tells other archs apart",
        "target": "the PTX of _Z6targetPi differs for compute_80",
        "variable": "its variables or texts differ in the PTX for compute_90",
    }
    assert shared.log.count("gets GPU code of its own") == len(DIFFERING)


def test_it_imports_and_nothing_runs_again(mixed, shared, releases, torch):
    assert shared.value() % 1000 == int(releases[1].split(".")[1])
    again = mixed.build(torch=",".join(releases), archs=ARCHS)
    assert again.ran == []
    assert again.wheel.read_bytes() == shared.wheel.read_bytes()
    steps = mixed.plan("-C", f"torch={','.join(releases)}", "-C", f"archs={ARCHS}")["steps"]
    assert all(step["cached"] for step in steps)


def test_an_instruction_behind_line_information_counts(tmp_path):
    def proof(line):
        file = tmp_path / "file"
        file.write_text(f".entry k()\n{{\n\t{line}\n}}\n")
        return read_proof(["90"], lambda _: file, lambda _: file)

    assert difference(proof(".loc\t1 2 3"), proof(".loc\t4 5 6")) is None
    assert difference(proof(".loc 1 1 1 mov.u32 %r1, 13;"), proof(".loc 1 1 1 mov.u32 %r1, 14;"))


def test_line_information_is_no_difference_and_no_cache_is_needed(project, releases, cuda12):
    settings = {"torch": ",".join(releases), "archs": "90a", "cuda": "12", "cache": "false"}
    built = with_same(project).build(**settings, nvcc_flags="-lineinfo")
    first, *others = (fatbins_used(binary_for(built, release)) for release in releases)
    assert b".debug_line" in first[0]
    assert others == [first, first]
    steps = project.plan(*(f"-C{key}={value}" for key, value in settings.items()))["steps"]
    assert not any(step["cached"] for step in steps)


@pytest.mark.parametrize(
    "settings",
    [{"rdc": "true"}, {"nvcc_flags": "-Xcompiler=-UfatbinData"}],
    ids=["rdc", "no split"],
)
def test_objects_that_cannot_be_split_keep_their_gpu_code(project, releases, settings):
    """The macro stands for an nvcc that writes its objects in another way."""
    built = with_same(project).build(torch=",".join(releases[:2]), archs="75", **settings)
    for release in releases[:2]:
        assert section(binary_for(built, release), ".nv_fatbin")
    assert built.value() % 1000 == int(releases[1].split(".")[1])


def test_functions_on_tensors_share_their_kernels_too(project, releases):
    code = """
        #include <ATen/core/Tensor.h>
        __global__ void fill(float* x) { *x = 1; }
        void launch(at::Tensor& x) { fill<<<1, 1>>>(x.data_ptr<float>()); }
        int64_t size(const at::Tensor& x) { return x.numel(); }
    """
    built = project.write({"_m.cu": code}).build(
        torch=",".join(releases[:2]), archs="75", cxx_flags="-O0"
    )
    assert fatbins_used(binary_for(built, releases[0])) == fatbins_used(
        binary_for(built, releases[1])
    )
    assert built.output("import torch, pkg._m; print(pkg._m.size(torch.ones(3)))") == "3"


def test_a_frozen_program_takes_the_library_along(shared, tmp_path):
    need_module("PyInstaller")
    (tmp_path / "main.py").write_text("import pkg._m")
    command = ["pyinstaller", "--paths", shared.site, "--exclude-module", "torch", "main.py"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    frozen = {file.name for file in (tmp_path / "dist/main").rglob("*.so")}
    assert {file.name for file in (shared.site / "pkg/_m").glob("*.so")} <= frozen


@pytest.mark.gpu
@pytest.mark.parametrize("flags", ["", "-lineinfo"])
def test_a_kernel_that_was_compiled_against_another_release_runs(project, releases, flags):
    built = with_same(project).build(torch=",".join(releases), archs="native", nvcc_flags=flags)
    assert f"objcopy _cpp/m/same.cu for PyTorch {releases[1]}" in built.ran
    assert built.value() == 1000 + int(releases[1].split(".")[1])
