import io
import struct
from dataclasses import replace

import pytest
from elftools.elf.elffile import ELFFile

from cuwheel._toolchain.archs import choose_archs
from cuwheel.errors import ProjectError
from support.in_process import planned
from support.needs import has_gpu
from support.projects import KERNEL, plain_module

FATBIN_MAGIC = 0xBA55ED50
LETTERS = {0x100000: "a", 0x200000: "f"}


def archs_in(binary):
    """Read the header of each image in the fat binaries, as cuobjdump does."""
    data = ELFFile(io.BytesIO(binary.read_bytes())).get_section_by_name(".nv_fatbin").data()
    found, position = set(), 0
    while position < len(data):
        magic, _, header_size, size = struct.unpack_from("<IHHQ", data, position)
        assert magic == FATBIN_MAGIC
        position += header_size
        end = position + size
        while position < end:
            kind, _, header_size, size = struct.unpack_from("<HHIQ", data, position)
            arch, _, _, flags = struct.unpack_from("<IIIQ", data, position + 28)
            letter = "".join(letter for bit, letter in LETTERS.items() if flags & bit)
            found.add(f"{'compute' if kind == 1 else 'sm'}_{arch}{letter}")
            position += header_size + size
    return found


def notices(project, **settings):
    """Return what a build says before it compiles. Its source stops nvcc, to save the time."""
    log = project.write({"_m.cpp": plain_module(), "_cpp/m.cu": "#error reached\n"}).failure(
        **settings
    )
    assert "#error reached" in log
    return log


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("80,90a", "sm_80 sm_90a"),
        (" 90A ,\t80\r\n", "sm_80 sm_90a"),
        ("8.0;9.0+PTX", "sm_80 sm_90 compute_90"),
        ("9.0 + ptx 8.0 8.0", "sm_80 sm_90 compute_90"),
        ("SM_90 compute_80", "sm_90 compute_80"),
        ("90-real;120-virtual", "sm_90 compute_120"),
        ("12.0a,100f,75", "sm_75 sm_100f sm_120a"),
        ("Ampere", "sm_80 sm_86 compute_86"),
        ("ampere+PTX", "sm_80 sm_86 compute_86"),
        ("Turing;Ada 9.0a", "sm_75 sm_89 sm_90a compute_75 compute_89"),
        ("Hopper", "sm_90 compute_90"),
        ("Blackwell", "sm_100 sm_103 sm_120 sm_121 compute_121"),
        ("Ampere+Tegra Blackwell+Tegra+PTX", "sm_87 sm_110 compute_110"),
    ],
)
def test_spellings(cuda13, text, expected):
    assert " ".join(choose_archs(text, cuda13).names) == expected


def test_the_default_covers_every_gpu_of_the_toolkit(cuda12, cuda13):
    for toolkit, oldest in ((cuda12, "50"), (cuda13, "75")):
        default = choose_archs(None, toolkit)
        assert default == choose_archs("ALL-MAJOR", toolkit)
        assert default.machine[0] == oldest
        assert default.ptx == default.machine[-1:]
        for gpu in choose_archs("all", toolkit).machine:
            of_its_major = [int(code) for code in default.machine if code[:-1] == gpu[:-1]]
            assert min(of_its_major) <= int(gpu)


def test_other_tools_variables_serve_when_archs_is_unset(cuda13, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.6 8.9+PTX")
    monkeypatch.setenv("CUDAARCHS", "")
    assert choose_archs(None, cuda13).names == ("sm_86", "sm_89", "compute_89")
    monkeypatch.setenv("CUDAARCHS", "80-real;90")
    assert choose_archs(None, cuda13).names == ("sm_80", "sm_90", "compute_90")
    assert choose_archs("75", cuda13).names == ("sm_75",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hoper", "'hoper' is not a GPU arch"),
        ("100,100f", "both 100 and 100f"),
        ("80a", "80a"),
        ("Volta", r"(?s)cannot build for volta \(70\).*cuwheel.cu12"),
        ("Kepler", r"or native$"),  # No table would help: CUDA 12 lacks it too.
    ],
)
def test_mistakes(cuda13, text, message):
    with pytest.raises(ProjectError, match=message):
        choose_archs(text, cuda13)


def test_a_name_means_the_archs_that_the_toolkit_has(cuda12):
    assert choose_archs("Pascal", cuda12).names == ("sm_60", "sm_61", "compute_61")
    assert choose_archs("Blackwell+Tegra", cuda12).names == ("sm_101",)


@pytest.mark.parametrize(
    ("archs", "served"),
    [("90a", "9.0;"), ("86,100f,compute_120a", "8.6 to 8.x, 10.0 to 10.x, 12.0;"), ("75+PTX", "")],
)
def test_a_build_without_portable_ptx_says_which_gpus_it_serves(project, cuda13, archs, served):
    log = notices(project, archs=archs)
    assert (f"runs only on GPUs of compute capability {served}" in log) == bool(served)


@pytest.mark.parametrize(
    ("major", "flags", "told"),
    [
        ("12", "--compress-mode=size", True),
        ("12", "-compress-mode balance", True),
        ("12", "--compress-mode=speed", False),
        ("13", "--compress-mode=size", False),
    ],
)
def test_compression_that_needs_a_newer_driver(project, cuda12, cuda13, major, flags, told):
    log = notices(project, cuda=major, archs="75", nvcc_flags=flags)
    assert ("needs driver 550" in log) == told


@pytest.mark.parametrize(
    ("settings", "compressed", "told"),
    [
        ({"cuda": "13"}, True, False),
        ({"cuda": "13", "compress": "false"}, False, False),
        ({"cuda": "13", "nvcc-flags": "--no-compress"}, False, False),
        ({"cuda": "13", "nvcc-flags": "-Xfatbin=-compress-all"}, True, False),
        ({"cuda": "12"}, False, False),
        ({"cuda": "12", "cu12.compress": "true"}, True, True),
    ],
)
def test_compress_is_on_where_it_costs_no_driver(
    project, cuda12, cuda13, settings, compressed, told
):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    with planned(project, archs="75", **settings) as build:
        (step,) = [step for step in build.plan.steps.values() if step.tool == "nvcc"]
        assert ("--compress-mode=size" in step.command) == compressed
        assert ("needs driver 550" in " ".join(build.announcements())) == told


@pytest.mark.parametrize("rdc", ["false", pytest.param("true", marks=pytest.mark.slow)])
def test_compressed_gpu_code_is_smaller_and_its_archs_can_be_read(project, cuda13, rdc):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    sizes = []
    for compress in ("true", "false"):
        built = project.build(cuda="13", archs="75", rdc=rdc, compress=compress)
        assert archs_in(built.binary()) == {"sm_75"}
        assert built.value() == 13
        elf = ELFFile(io.BytesIO(built.binary().read_bytes()))
        sizes.append(elf.get_section_by_name(".nv_fatbin").data_size)
    assert sizes[0] < sizes[1] / 2


def test_native_means_this_machines_gpus_and_is_an_error_with_none(cuda13):
    if has_gpu():
        assert choose_archs("native", cuda13).machine
    else:
        with pytest.raises(ProjectError, match="`native` needs a GPU"):
            choose_archs("native", cuda13)


def test_archs_among_the_flags_would_escape_the_record(project, cuda13):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    assert "set `archs`" in project.failure(nvcc_flags="-gencode=arch=compute_90,code=sm_90")


def test_an_arch_that_cuda_13_dropped_fails_before_any_compile(project, cuda13):
    log = project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL}).failure(
        cuda="13", archs="70"
    )
    assert "cannot build for 70" in log
    assert "takes 75, 80" in log
    assert "[tool.cuwheel.cu12]" in log
    assert "[1/" not in log


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"cuda": "12"}, {"sm_70", "sm_90a"}),
        ({"cuda": "13"}, {"sm_80", "sm_100f", "compute_120"}),
        ({"cuda": "13", "archs": "86", "rdc": "on"}, {"sm_86"}),
    ],
)
def test_the_binary_holds_exactly_the_archs_asked_for(project, cuda12, cuda13, settings, expected):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    project.configure("[tool.cuwheel]\narchs = '80,100f,120-virtual'\ncu12.archs = '7.0;9.0a'")
    built = project.build(**settings)
    assert archs_in(built.binary()) == expected
    assert set(built.record["builds"][0]["archs"]) == expected
    assert built.record["builds"][0]["cuda"].startswith(settings["cuda"] + ".")


def test_a_project_without_pytorch_ignores_its_variable(project, cuda13):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    project.env["TORCH_CUDA_ARCH_LIST"] = "9.0"
    assert "sm_80" in project.plan()["archs"]
    assert "TORCH_CUDA_ARCH_LIST is ignored" in project.plan_log()

    project.configure('dependencies = ["torch"]')
    assert project.plan()["archs"] == ["sm_90"]
    assert "the archs come from TORCH_CUDA_ARCH_LIST=9.0" in project.plan_log()


@pytest.mark.parametrize("variable", ["CUDAARCHS", "CUWHEEL_ARCHS"])
def test_a_variable_that_sets_the_archs_is_named(project, cuda13, variable):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    project.env[variable] = "86"
    assert f"the archs come from {variable}=86" in project.plan_log()


def test_cuda_12_for_arm_servers_builds_for_no_jetson(cuda12, tmp_path):
    server = replace(cuda12, include_dir=tmp_path / "targets/sbsa-linux/include")
    assert choose_archs("80,8.7+PTX,101a", server).names == ("sm_80", "compute_87")
    assert not {"72", "87", "101"} & set(choose_archs("all", server).machine)
    with pytest.raises(ProjectError, match="87 is for Jetson"):
        choose_archs("87", server)
    jetpack = replace(cuda12, include_dir=tmp_path / "targets/aarch64-linux/include")
    assert choose_archs("87", jetpack).names == ("sm_87",)


def test_a_standard_that_nvcc_lacks_gets_a_hint(project, cuda12):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    log = project.failure(cuda="12", archs="75", **{"cxx-flags": "-std=c++23"})
    assert "add -std=c++20 to `nvcc-flags`" in log
