"""Archs and flags for one module or for some of its files, and device link-time optimisation."""

import pytest

from cuwheel._build.finished_binaries import inspect_paths
from support.environments import pypi_packages, without_toolkits
from support.projects import KERNEL, plain_module, returning

HOPPER_ONLY = '__global__ void h() { asm volatile("wgmma.fence.sync.aligned;"); }\n'
CALLER = """\
__device__ int triple(int);
__global__ void k(int* x) { *x = triple(*x); }
int value() {
  int *on_gpu, x = 14;
  cudaMalloc(&on_gpu, 4);
  cudaMemcpy(on_gpu, &x, 4, cudaMemcpyHostToDevice);
  k<<<1, 1>>>(on_gpu);
  cudaMemcpy(&x, on_gpu, 4, cudaMemcpyDeviceToHost);
  return x;
}
"""
ACROSS_FILES = {
    "_m.cpp": plain_module(),
    "_cpp/m/a.cu": CALLER,
    "_cpp/m/b.cu": "__device__ int triple(int x) { return 3 * x; }",
}


def archs_in(binary):
    return set(inspect_paths({"": binary})[""].archs)


@pytest.mark.slow
def test_archs_of_a_module_and_of_a_file(project, cuda13):
    project.write(
        {"_m.cpp": plain_module(), "_cpp/m/k.cu": KERNEL, "_cpp/m/h_sm90.cu": HOPPER_ONLY}
    )
    project.write({"_n.cpp": plain_module("_n"), "_cpp/n.cu": KERNEL}).configure("""
        [tool.cuwheel]
        archs = "75"
        files."**/*_sm90.cu".archs = "90a"
        modules."pkg._n".archs = "80"
    """)
    built = project.build(cuda="13")
    assert archs_in(built.binary()) == {"sm_75", "sm_90a"}
    assert archs_in(built.binary("pkg/_n")) == {"sm_80"}
    assert built.record["builds"][0]["archs"] == ["sm_75", "sm_80", "sm_90a"]


def test_flags_for_c_and_for_single_files(project, tmp_path):
    parts = 'extern "C" int standard();\nint extra();\n'
    guard = "#ifdef EXTRA\n#error it reached another file\n#endif\n"
    project.write(
        {
            "_m.cpp": plain_module() + parts + guard + returning("standard() + extra()"),
            "_cpp/m/a.c": returning("__STDC_VERSION__", "standard"),
            "_cpp/m/b.cpp": returning("EXTRA + MORE", "extra"),
        }
    ).configure("""
        [tool.cuwheel]
        c-flags = ["-std=c99"]
        files."src/pkg/_cpp/m/b.*".defines = ["EXTRA=10"]
        modules."pkg._m".files."**/b.cpp".cxx-flags = ["-DMORE=20"]
    """)
    assert project.build().value() == 199901 + 30
    project.configure('[tool.cuwheel]\nfiles."b.cpp".defines = ["EXTRA"]')
    assert "it matches no source" in project.failure(without_toolkits(tmp_path / "machine"))


@pytest.mark.parametrize(
    ("toml", "expected"),
    [
        ('files."k.cu".archs = "80"', 'files."k.cu": it matches no source'),
        ('files."**/*.cu".archs = "77"', 'files."**/*.cu".archs: CUDA 13'),
        (
            'files."**/*.cu".libraries = ["m"]',
            'files."**/*.cu".libraries: this setting does not go',
        ),
        ('modules."pkg._m".archs = "Hoper"', """modules."pkg._m".archs: 'hoper' is not a GPU"""),
    ],
)
def test_a_mistake_names_its_key(project, cuda13, toml, expected):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    log = project.configure(f"[tool.cuwheel]\n{toml}").failure(cuda="13")
    assert f"pyproject.toml: tool.cuwheel.{expected}" in log


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["conda", "pypi"])
def test_link_time_optimisation_with_each_layout_of_toolkit(project, cuda12, run_folder, layout):
    env = {"CUWHEEL_CUDA": "12"}
    if layout == "pypi":
        parts = "cuda-toolkit[nvcc,nvvm,crt,cudart,cccl]==13.1.*"
        site = pypi_packages(run_folder, "pypi-nvcc", parts)
        env = {"PYTHONPATH": site, "CUDA_PATH": site / "nvidia/cu13"}
    project.write(ACROSS_FILES).configure('[tool.cuwheel]\narchs = "75"\nnvcc-flags = ["-dlto"]')
    assert archs_in(project.build(env).binary()) == {"sm_75"}
    assert project.build(env).ran == []


@pytest.mark.gpu
@pytest.mark.parametrize(
    "toml",
    [
        'nvcc-flags = ["-dlto"]',
        'rdc = true\nfiles."**/c.cu".archs = "75"',
        'rdc = true\nfiles."**/b.cu".nvcc-flags = ["-dlto"]',
    ],
)
def test_a_call_across_files_gives_the_right_value(project, toml):
    project.write(ACROSS_FILES | {"_cpp/m/c.cu": "__global__ void other() {}"})
    assert project.configure(f'[tool.cuwheel]\narchs = "native"\n{toml}').build().value() == 42
