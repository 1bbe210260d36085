"""Which build the selector picks. The stand-in driver aborts the process on cuInit."""

import ast
import sys
from pathlib import Path

import pytest

from cuwheel._merge.input_wheels import InputPath
from cuwheel._merge.merge import merge_and_check
from cuwheel._wheelfile import build_record
from wheels.factory import (
    basic,
    install,
    make_inputs,
    make_wheel,
    merge,
    python,
    run,
    shared_library,
)

REPORT = "import demo; assert demo.BUILT_FOR == demo.__cuda_major__; "
REPORT += "print(demo.__cuda_major__, demo.__cuda_reason__)"


@pytest.fixture(scope="module")
def choice(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("standin_driver.c").read_text()
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        shared_library(folder / name, source)

    def choose(site, driver=13000, gpus="90", libraries="", **variables):
        variables |= {"STANDIN_DRIVER": driver, "STANDIN_GPUS": gpus}
        return python(site, REPORT, LD_LIBRARY_PATH=f"{folder}:{libraries}", **variables)

    return choose


def installed(folder, files=basic, **options):
    return install(merge(folder, *make_inputs(folder, files, **options)), folder)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return installed(tmp_path_factory.mktemp("selector"))


def failure(site, **variables):
    command = [sys.executable, "-SPc", "import demo"]
    return run(*command, check=False, PYTHONPATH=site, **variables).stderr


@pytest.mark.parametrize(
    ("driver", "gpus", "expected"),
    [
        (13000, "90", "13 the driver supports CUDA 13.0"),
        (13010, "75", "13 the driver supports CUDA 13.1"),
        (14000, "90", "13 the driver supports CUDA 14.0"),
        (12040, "90", "12 the driver supports CUDA 12.4"),
        (13000, "70", "12 a GPU has compute capability 7.0, and the CUDA 13 build needs 7.5"),
        (13000, "90,61", "12 a GPU has compute capability 6.1, and the CUDA 13 build needs 7.5"),
        (13000, "-,90", "13 the driver supports CUDA 13.0"),
        (13000, "", "13 the driver supports CUDA 13.0"),
        (11080, "90", "12 the driver supports CUDA 11.8, which is too old for every build"),
        (0, "", "13 no CUDA driver was found"),
    ],
)
def test_the_driver_and_the_gpu_decide(site, choice, driver, gpus, expected):
    assert choice(site, driver, gpus) == expected


def test_a_driver_that_does_not_load(site, tmp_path):
    (tmp_path / "libcuda.so.1").write_text("not a library")
    assert python(site, REPORT, LD_LIBRARY_PATH=tmp_path) == "13 no CUDA driver was found"
    code = "import demo, sys; print('ctypes' in sys.modules)"
    assert python(site, code, LD_LIBRARY_PATH=tmp_path) == "False"


@pytest.mark.parametrize(("value", "major"), [("12", 12), (" CU12\r", 12), ("", 13)])
def test_the_override_comes_first(site, choice, value, major):
    assert choice(site, DEMO_CUDA_MAJOR=value).startswith(f"{major} ")


@pytest.mark.parametrize("value", ["11", "twelve", "12,13"])
def test_a_bad_override_names_the_valid_values(site, value):
    expected = f"ImportError: DEMO_CUDA_MAJOR is '{value}'; the valid values are 12, 13"
    assert expected in failure(site, DEMO_CUDA_MAJOR=value)


def test_a_builds_own_import_error_is_not_hidden(tmp_path):
    inits = {12: "", 13: "import absent"}
    site = installed(tmp_path, lambda major: {"demo/__init__.py": inits[major]})
    message = failure(site, DEMO_CUDA_MAJOR=13)
    assert 'cu13/__init__.py", line 1' in message
    assert "ModuleNotFoundError: No module named 'absent'" in message
    assert "demo chose its CUDA 13 build" in message


def test_a_package_that_replaces_itself_still_reports_its_major(tmp_path):
    lazy = "import sys; sys.modules[__name__] = type(sys)(__name__)"
    site = installed(tmp_path, lambda x: {"demo/__init__.py": lazy})
    code = "import demo; print(demo.__cuda_major__)"
    assert run(sys.executable, "-c", code, PYTHONPATH=site, DEMO_CUDA_MAJOR=12).stdout == "12\n"


def with_cpu_build(folder, files=basic, majors=(0, 12, 13)):
    """As a release merges them."""
    inputs = []
    for major in majors:
        inputs.append(InputPath(make_wheel(folder / f"in{major}", files(major)), major))
    merged, report = merge_and_check(inputs, folder / "out", output_dir=folder)
    assert len(report.builds) == len(majors)
    return install(merged.path, folder)


@pytest.mark.parametrize("majors", [(0, 12, 13), (0, 13)])
def test_a_cpu_build_is_taken_without_a_driver_or_when_asked_for(tmp_path, choice, majors):
    site = with_cpu_build(tmp_path, majors=majors)
    assert choice(site, driver=0) == "0 no CUDA driver was found"
    assert choice(site) == "13 the driver supports CUDA 13.0"
    assert choice(site, DEMO_CUDA_MAJOR=" CPU") == "0 DEMO_CUDA_MAJOR is CPU"
    assert choice(site, driver=0, DEMO_CUDA_MAJOR="13") == "13 DEMO_CUDA_MAJOR is 13"
    assert "13, cpu" in failure(site, DEMO_CUDA_MAJOR="11")


@pytest.mark.parametrize(("value", "major"), [("cpu", "0"), ("12", "12")])
def test_the_cpu_tree_is_not_the_packages_own_cpu(tmp_path, value, major):
    def files(major):
        return basic(major) | {"demo/cpu/__init__.py": f"OF = {major}"}

    site = with_cpu_build(tmp_path, files)
    (site / "demo/add_on.py").write_text("")
    code = """if True:
        import demo.add_on, demo.cpu, importlib
        importlib.reload(demo)
        print(demo.cpu.OF, len(demo.cpu.__path__), demo.__cuda_major__)
    """
    assert python(site, code, DEMO_CUDA_MAJOR=value) == f"{major} 1 {major}"


def test_three_majors(tmp_path, choice):
    site = installed(tmp_path, majors=(11, 12, 14))
    assert choice(site, 14000, "90").startswith("14 ")
    assert choice(site, 13000, "90").startswith("12 ")
    assert choice(site, 12000, "37").startswith("11 ")


def test_the_recorded_archs_raise_a_builds_floor(tmp_path, choice):
    def files(major):
        archs = ("sm_80", "sm_90") if major == 12 else ("sm_90a", "compute_120")
        record = build_record.dump([build_record.CudaBuild(f"{major}.0", archs)])
        return basic(major) | {"{info}/cuwheel.json": record}

    site = installed(tmp_path, files)
    assert choice(site, gpus="90").startswith("13 ")
    assert choice(site, gpus="86").startswith("12 ")
    assert choice(site, gpus="70").startswith("12 ")


def with_archs(folder, old, new, release="13.5"):
    def files(major):
        archs = tuple((old if major == 12 else new).split())
        record = build_record.CudaBuild("12.9" if major == 12 else release, archs)
        return basic(major) | {"{info}/cuwheel.json": build_record.dump([record])}

    return installed(folder, files)


WITH_PTX = "sm_80 sm_90 compute_90"
NO_CODE = "12 a GPU has compute capability {}, and the CUDA 13 build has no code for it"
ONLY_PTX = (
    "12 a GPU has compute capability 12.0, and the CUDA 13 build has only PTX for it, of "
    "CUDA 13.5, which a driver for CUDA 13.0 cannot compile"
)


@pytest.mark.parametrize(
    ("new", "driver", "gpus", "expected"),
    [
        (WITH_PTX, 13000, "120", ONLY_PTX),
        (WITH_PTX, 13000, "90,120", ONLY_PTX),
        (WITH_PTX, 13050, "120", "13 the driver supports CUDA 13.5"),
        (WITH_PTX, 13000, "89,90", "13 the driver supports CUDA 13.0"),
        ("sm_80 sm_120", 13000, "90", NO_CODE.format(9.0)),
        ("sm_86 sm_75", 13000, "80", NO_CODE.format(8.0)),
        ("sm_100a compute_100a", 13050, "103", NO_CODE.format(10.3)),
        ("sm_100a", 13000, "100", "13 the driver supports CUDA 13.0"),
        ("sm_100f", 13000, "103", "13 the driver supports CUDA 13.0"),
        ("compute_100f", 13050, "103", "13 the driver supports CUDA 13.5"),
        ("sm_100f compute_100f", 13050, "120", NO_CODE.format(12.0)),
        # The CUDA 12 build has no code for the first two.
        ("sm_75", 13000, "75,75,80", "13 the driver supports CUDA 13.0"),
        ("sm_75", 13000, "75,80,80", NO_CODE.format(8.0)),
    ],
)
def test_the_build_must_have_code_for_the_gpus(tmp_path, choice, new, driver, gpus, expected):
    assert choice(with_archs(tmp_path, WITH_PTX, new), driver, gpus) == expected


def test_a_jetson_needs_its_own_machine_code(tmp_path, choice):
    assert choice(with_archs(tmp_path, "sm_87", "sm_80"), gpus="87") == NO_CODE.format(8.7)


@pytest.mark.parametrize("gpu", ["87", "110"])
def test_cuda_12s_ptx_does_not_serve_a_jetson(tmp_path, choice, gpu):
    site = with_archs(tmp_path, "sm_80 compute_80", "sm_80")
    assert choice(site, gpus=gpu) == "13 the driver supports CUDA 13.0"


def test_the_archs_of_another_backends_wheel_are_read_from_its_binaries(
    tmp_path, choice, cuda12, cuda13
):
    (tmp_path / "k.cu").write_text("__global__ void k() {}")

    def files(major):
        nvcc, code = (cuda12.nvcc, "compute_80") if major == 12 else (cuda13.nvcc, "sm_80")
        flags = ["-fatbin", f"-gencode=arch=compute_80,code={code}"]
        run(nvcc, *flags, "k.cu", "-o", "k.fatbin", cwd=tmp_path)
        return basic(major) | {"demo/k.fatbin": (tmp_path / "k.fatbin").read_bytes()}

    site = installed(tmp_path, files)
    assert choice(site, gpus="86") == "13 the driver supports CUDA 13.0"
    assert choice(site, gpus="90") == NO_CODE.format(9.0)
    minor = int(cuda12.release.split(".")[1])
    assert (
        f"12: (50, ['compute_80'], {12000 + 10 * minor})" in (site / "demo/__init__.py").read_text()
    )


@pytest.mark.parametrize(
    ("requirement", "present", "expected"),
    [
        ("cuda-bindings=={}.*", "cuda_bindings-12.9.1", "12 cuda-bindings 12.9.1 is installed"),
        ('cuda.bindings; extra == "cu{}"', "cuda_bindings-12.9", "12 cuda-bindings 12.9 is"),
        ("cuda-python=={}.*", "cuda_python-12.3.0", "12 cuda-python 12.3.0 is installed"),
        ("cuda-toolkit[nvrtc]=={}.*", "cuda_toolkit-12.9", "12 cuda-toolkit 12.9 is installed"),
        ("rmm-cu{}", "rmm_cu12-26.2", "12 rmm_cu12 is installed"),
        ("cuda-bindings=={}.*", "cuda_bindings-11.8", "13 the driver"),
        ("cuda-bindings=={}.*", "numpy-2.0", "13 the driver"),
        ('cuda-bindings; extra == "test"', "cuda_bindings-12.9", "13 the driver"),
        ("numpy", "cuda_bindings-12.9", "13 the driver"),
    ],
)
def test_installed_distributions_count_where_the_builds_need_them(
    tmp_path, choice, requirement, present, expected
):
    site = installed(tmp_path, headers=lambda x: [f"Requires-Dist: {requirement.format(x)}"])
    (site / f"{present}.dist-info").mkdir()
    assert choice(site).startswith(expected)
    assert choice(site, DEMO_CUDA_MAJOR=13).startswith("13 ")


def test_a_build_that_needs_nothing_wins_unless_the_driver_cannot_run_it(tmp_path, choice):
    site = installed(tmp_path, headers={12: ["Requires-Dist: rmm-cu12"], 13: []}.get)
    assert choice(site, 13000).startswith("13 ")
    assert choice(site, 12090).startswith("12 ")
    site = installed(tmp_path / "b", headers={12: [], 13: ["Requires-Dist: rmm-cu13"]}.get)
    absent = "12 rmm_cu13 is not installed, and the CUDA 13 build needs it"
    assert choice(site) == choice(site, 0) == absent
    assert choice(site, 12090) == "12 the driver supports CUDA 12.9"


def test_pytorchs_major_counts_where_a_binary_links_it(tmp_path, choice):
    def files(major):
        needed = shared_library(tmp_path / "system/libc10.so", "")
        binary = shared_library(tmp_path / "_x.so", "", "-Wl,--no-as-needed", needed)
        return basic(major) | {"demo/_x.so": binary.read_bytes()}

    linking, other = installed(tmp_path / "a", files), installed(tmp_path / "b")
    for site in (linking, other):
        (site / "torch").mkdir()
        (site / "torch/__init__.py").write_text("raise SystemExit('imported')")
        (site / "torch/version.py").write_text("cuda: Optional[str] = '12.8'\n")
    assert choice(linking) == "12 the installed PyTorch is built for CUDA 12.8"
    assert choice(linking, DEMO_CUDA_MAJOR=13).startswith("13 ")
    assert choice(other).startswith("13 the driver")
    (linking / "torch/version.py").write_text('cuda_x = "13.0"\r\ncuda="12.8.1"  # Built here.\r\n')
    assert choice(linking) == "12 the installed PyTorch is built for CUDA 12.8"
    for cuda in ("None", "'11.8'"):
        (linking / "torch/version.py").write_text(f"cuda = {cuda}\nhip = '12.1'\n")
        assert choice(linking).startswith("13 the driver")


def test_installed_libraries_count_where_the_builds_link_them(tmp_path, choice):
    # Sonames that no real toolkit on this machine has.
    def files(major):
        needed = shared_library(tmp_path / f"system{major}/lib/libcufft.so.9{major}", "")
        binary = shared_library(tmp_path / "_x.so", "", "-Wl,--no-as-needed", needed)
        return basic(major) | {"demo/_x.so": binary.read_bytes()}

    site = installed(tmp_path, files)
    system12, system13 = tmp_path / "system12/lib", tmp_path / "system13/lib"
    assert choice(site) == "13 the driver supports CUDA 13.0"
    assert choice(site, libraries=system12) == "12 libcufft.so.912 is installed"
    assert choice(site, CUDA_HOME=system12.parent) == "12 libcufft.so.912 is installed"
    assert choice(site, libraries=f"{system12}:{system13}").startswith("13 the driver")
    assert choice(site, 12090, libraries=f"{system12}:{system13}").startswith("12 the driver")

    (site / "nvidia/cufft/lib").mkdir(parents=True)
    (site / "nvidia/cufft/lib/libcufft.so.912").touch()
    assert choice(site, 0) == "12 libcufft.so.912 is installed"
    assert choice(site, libraries=system13) == "12 libcufft.so.912 is installed in this environment"


def test_the_selector_is_for_old_pythons_and_loads_next_to_nothing(site):
    ast.parse((site / "demo/__init__.py").read_text(), feature_version=(3, 9))
    code = "import os, sys; old = set(sys.modules); import demo; print(*set(sys.modules) - old)"
    loaded = {name.partition(".")[0] for name in python(site, code, DEMO_CUDA_MAJOR=12).split()}
    assert loaded <= {"demo", "importlib", "warnings"}
