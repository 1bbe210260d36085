"""Kernel modules at build time: in a wheel, a merged wheel, and an editable install."""

import sys
import tarfile

import pytest

from support.needs import need_module, need_nvcc
from support.projects import Built, cuwheel, run

FILES = {
    "py.typed": "",
    "_ops.cu": '#include "factor.cuh"\n__global__ void scale(float* x) { *x *= FACTOR; }',
    "_cpp/ops/factor.cuh": "#define FACTOR 3",
    "_cpp/ops/more/fill.cu": "__global__ void fill(int* out) { *out = __CUDACC_VER_MAJOR__; }",
}
DESCRIBE = """
import sys
sys.modules["cuwheel"] = None
from pkg import _ops
print(*_ops.KERNELS.values(), _ops.scale.__module__)
"""
DESCRIPTION = "<kernel scale(x)> <kernel fill(out)> pkg._ops"


@pytest.fixture
def kernels(project):
    need_nvcc()
    need_module("elftools")
    return project.write(FILES).configure('[tool.cuwheel]\narchs = "80"')


def test_a_wheel_stands_alone_and_only_what_changed_is_rebuilt(kernels):
    built = kernels.build()
    assert built.output(DESCRIBE) == DESCRIPTION
    assert "-cp3" in built.wheel.name
    assert "pkg/_ops.cu" not in built.names
    assert kernels.build().ran == []

    kernels.write({"_cpp/ops/factor.cuh": "#define FACTOR 5"})
    rebuilt = kernels.build()
    assert rebuilt.ran == ["bind _ops.cu", "nvcc _ops.cu", "nvcc _ops.cu (signatures)"]
    assert "0f40A00000" in rebuilt.output("from pkg import _ops; print(_ops.PTX)")  # 5.0f


@pytest.mark.slow
def test_a_merged_wheel_gives_each_majors_code_and_keeps_its_types(kernels, cuda12, cuda13):
    need_module("mypy")
    halves = [kernels.build(cuda=major).wheel for major in ("12", "13")]
    folder = kernels.output_folder()
    cuwheel("merge", *halves, "-o", folder)
    merged = Built(next(folder.glob("*.whl")), "")
    for major in (12, 13):
        choose = f"import os; os.environ['PKG_CUDA_MAJOR'] = '{major}'"
        printed = merged.output(f"{choose}\n{DESCRIBE}\nprint(_ops.PTX)")
        assert printed.startswith(DESCRIPTION)
        assert f"release {major}." in printed

    use = "from pkg import _ops\n_ops.scale[1, 1](None)\n_ops.scale[1, 1](2.0)"
    environment = {"PYTHONPATH": merged.site}
    report = run(sys.executable, "-m", "mypy", "-c", use, cwd=folder, env=environment, status=1)
    errors = [line for line in report.stdout.splitlines() if ": error" in line]
    assert [line.partition(": error")[0] for line in errors] == ["<string>:3"], report.stdout


@pytest.mark.slow
def test_an_editable_install_works_and_its_leftovers_never_ship(kernels):
    before = kernels.build().names
    folder = kernels.output_folder()
    name, log = kernels.hook("build_editable", folder)
    editable = Built(folder / name, log)
    activate = f"import site; site.addsitedir({str(editable.site)!r})"
    assert editable.output(f"{activate}\n{DESCRIBE}") == DESCRIPTION

    assert kernels.build().names == before
    with tarfile.open(kernels.sdist()) as sdist:
        names = [name.partition("/src/pkg/")[2] for name in sdist.getnames()]
    assert set(FILES) <= set(names)
    assert not [name for name in names if name.startswith("_ops/")]


def test_host_code_among_the_sources_is_refused(kernels):
    kernels.write({"_cpp/ops/host.cpp": "int f() { return 1; }"})
    assert "host.cpp is host code, which the kernel module pkg._ops" in kernels.failure()


def test_a_project_with_no_kernel_module_pays_nothing(project):
    project.write({"_m.pyx": ""})
    assert not [each for each in project.requirements() if "elftools" in each]
    log = run(sys.executable, "-v", "-m", "cuwheel", "plan", project.root).stderr
    assert "cuwheel._build" in log
    assert "cuwheel._kernels" not in log
