"""With `cuda = "optional"`, one project builds with a toolkit and without."""

import pytest

from support.environments import without_toolkits
from support.projects import KERNEL, cuwheel, plain_module, returning

TABLES = """
[tool.cuwheel]
cuda = "optional"
archs = "75"

[tool.cuwheel.cpu]
defines = ["LEVEL=1"]
build-requires = ["only-for-the-cpu"]

[tool.cuwheel.cu13]
defines = ["LEVEL=2"]

[tool.cuwheel.modules."pkg._both"]
without-cuda = "host-only"
"""
BOTH = """
int on_gpu();
#ifdef CUWHEEL_WITH_CUDA
int value() { return on_gpu() + LEVEL; }
#else
int value() { return LEVEL; }
#endif
"""


@pytest.fixture
def optional(project):
    return project.write(
        {
            "_gpu.cpp": plain_module("_gpu"),
            "_cpp/gpu.cu": KERNEL,
            "_both.cpp": plain_module("_both") + BOTH,
            "_cpp/both.cu": returning(40, "on_gpu"),
        }
    ).configure(TABLES)


def test_with_no_toolkit_it_downloads_none_and_says_what_it_left_out(optional, tmp_path):
    optional.write({"_k.cu": "__global__ void k() {}"})
    optional.env = without_toolkits(tmp_path / "machine")
    assert optional.requirements() == ["only-for-the-cpu"]
    built = optional.build()
    assert built.names == {"pkg/__init__.py", "pkg/_both.so"}
    assert built.value("pkg._both") == 1
    assert built.record["builds"] == []
    assert (
        "cuwheel: this is a CPU build, since no CUDA toolkit was found\n"
        "cuwheel:   left out of pkg._both: src/pkg/_cpp/both.cu\n"
        "cuwheel:   left out pkg._gpu: it has device code\n"
        "cuwheel:   left out pkg._k: it has device code\n"
    ) in built.log
    assert "this is a CPU build" in cuwheel("doctor", optional.root, env=optional.env).stdout
    assert "no CUDA 12 toolkit was found" in optional.failure(cuda="12")
    assert "no CUDA 13 toolkit was found" in optional.failure({"CUWHEEL_CUDA": "13"})


@pytest.mark.slow
def test_with_a_toolkit_it_builds_all_unless_told_not_to(optional, cuda13):
    optional.env = {"CUDA_PATH": cuda13.root}
    built = optional.build()
    assert built.value("pkg._both") == 42
    assert built.value("pkg._gpu") == 13
    assert "CPU build" not in built.log
    built = optional.build(cuda="none")
    assert 'this is a CPU build, since cuda = "none"' in built.log
    assert built.names == {"pkg/__init__.py", "pkg/_both.so"}


def test_what_links_cuda_or_a_library_that_needs_it_is_left_out_too(project):
    names = ("_blas", "_user", "_marked", "_plain")
    project.write({f"{name}.cpp": plain_module(name) + returning(1) for name in names})
    project.write({"/k.cu": KERNEL}).configure("""
        [tool.cuwheel]
        cuda = "none"
        libraries = ["cudart", "m"]
        [tool.cuwheel.shared-libraries."pkg.core"]
        sources = ["k.cu"]
        [tool.cuwheel.modules]
        "pkg._blas".libraries = ["cublas_static"]
        "pkg._user".libraries = ["pkg.core"]
        "pkg._marked".without-cuda = "skip"
    """)
    built = project.build()
    assert built.names == {"pkg/__init__.py", "pkg/_plain.so"}
    assert "left out pkg._user: it links pkg.core" in built.log


@pytest.mark.slow
def test_one_cu_file_serves_a_cpu_module_and_a_gpu_module(project, cuda13):
    source = "#ifdef __CUDACC__\n__global__ void k() {}\n{gpu}#else\n{cpu}#endif\n"
    source = source.replace("{gpu}", plain_module("_gpu") + returning(2))
    project.write({"_gpu.cu": source.replace("{cpu}", plain_module("_cpu") + returning(1))})
    project.configure("""
        [tool.cuwheel]
        cuda = "optional"
        [tool.cuwheel.modules."pkg._gpu"]
        binding = "c-api"
        [tool.cuwheel.modules."pkg._cpu"]
        sources = ["src/pkg/_gpu.cu"]
        cu-as-cpp = true
    """)
    built = project.build(archs="75")
    assert built.value("pkg._cpu") == 1
    assert built.value("pkg._gpu") == 2
    assert project.build(cuda="none").names == {"pkg/__init__.py", "pkg/_cpu.so"}


def test_a_module_that_needs_cuda_unseen_is_told_how_to_say_so(project):
    project.write({"_m.cpp": "#include <cuda_runtime.h>\n" + plain_module() + returning(1)})
    assert 'without-cuda = "skip"' in project.failure(cuda="none")


def test_host_only_cannot_drop_the_file_that_defines_the_module(project):
    project.write({"_m.cu": plain_module()})
    project.configure('[tool.cuwheel.modules."pkg._m"]\nwithout-cuda = "host-only"')
    assert '"pkg._m".without-cuda: pkg._m cannot be built without' in project.failure(cuda="none")
