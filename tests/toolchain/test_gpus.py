"""``gpus``: a build for the cards of the person who builds."""

import pytest

from cuwheel._toolchain.archs import parse_archs
from cuwheel._toolchain.own_gpus import parse_gpus
from cuwheel.errors import ProjectError
from support.projects import KERNEL, plain_module


@pytest.mark.parametrize(
    ("gpus", "archs", "expected"),
    [
        ("8.6", "75,80,86,90", "sm_86"),
        ("8.9", "75,80,86,90", "sm_86"),
        ("SM_86; 9.0a", "75,80,90,90a,120+PTX", "sm_80 sm_90a"),
        ("8.6 + PTX", "80,90,120+PTX", "sm_80 compute_80"),
        ("9.0+PTX", "80,90a", "sm_90a"),
        ("Ampere", "all", "sm_80 sm_86"),
        ("10.3", "100a,100f,120", "sm_100f"),
        ("10.3", "90+PTX,100a", "compute_90"),
        ("8.7", "80+PTX", "compute_80"),
        ("8.9", "80,87", "sm_80"),
        ("5.2 7.5", "75,80", "sm_75"),
        ("14.0", "all-major", "compute_120"),
    ],
)
def test_each_gpu_keeps_the_code_that_its_driver_would_take(cuda13, gpus, archs, expected):
    narrowed = parse_gpus(gpus, "gpus").narrowed(parse_archs(archs, cuda13, "archs"))
    assert " ".join(narrowed.names) == expected


def test_all_narrows_nothing_and_a_slip_is_named():
    assert parse_gpus("All", "gpus") is None
    with pytest.raises(ProjectError, match="gpus: 'h100' is not a GPU"):
        parse_gpus("H100", "gpus")


SETTINGS = """\
[tool.cuwheel]
archs = "75,80,90"
files."**/newest.cu".archs = "100a,120a"
shared-libraries."pkg.hopper" = { sources = ["hopper.cu"], archs = "90a" }
modules."pkg._h".libraries = ["pkg.hopper"]
"""


@pytest.fixture
def with_own_archs(project, cuda13):
    project.env["CUWHEEL_CUDA"] = "13"
    files = {"_m.cpp": plain_module(), "_cpp/m/k.cu": KERNEL, "_cpp/m/newest.cu": ""}
    project.write({**files, "_h.cpp": plain_module("_h"), "/hopper.cu": KERNEL})
    return project.configure(SETTINGS)


def test_a_module_that_serves_none_is_left_out_and_a_file_is_built_for_one_arch(with_own_archs):
    built = with_own_archs.build(gpus="8.6")
    assert built.names == {"pkg/__init__.py", "pkg/_m.so"}
    assert built.record["builds"][0]["archs"] == ["sm_80", "sm_100a"]
    assert "only for the GPUs of gpus=8.6" in built.log
    assert "left out pkg._h: it links pkg.hopper" in built.log
    assert built.value() == 13
    assert with_own_archs.plan("-C", "gpus=9.0")["archs"] == ["sm_90", "sm_90a", "sm_100a"]


def test_a_plan_names_what_is_left_out_and_the_gpu_that_gets_nothing(with_own_archs):
    with_own_archs.env["CUWHEEL_GPUS"] = "7.0;8.6"
    log = with_own_archs.plan_log()
    assert "none of the project's archs runs on 7.0\n" in log
    assert "left out pkg.hopper: none of its archs" in log


def test_gpus_that_nothing_serves_are_an_error(with_own_archs):
    assert "none of the project's archs runs on these" in with_own_archs.failure(gpus="7.0")


def test_without_archs_it_builds_for_just_that_gpu(project, cuda13):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    assert project.plan("-C", "cuda=13", "-C", "gpus=8.9")["archs"] == ["sm_89"]
