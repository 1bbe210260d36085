"""No wheel is built, merged or passed whose binaries belong to another CUDA major."""

import json
import tracemalloc
import zipfile

import pytest

from cuwheel._wheelfile.binaries.inspection import inspect_file
from cuwheel._wheelfile.binaries.misfits import fitting_majors
from support.environments import once
from support.projects import KERNEL, cuwheel, plain_module, returning, run
from wheels import factory
from wheels.factory import basic, make_inputs, make_wheel, merge, refusal, shared_library

RUNTIME_ONLY = "#include <cuda_runtime_api.h>\n" + KERNEL.partition("\n")[2]
KERNEL_ONLY = "__global__ void other(int* out) { *out = 2; }\nint prebuilt() { return 0; }\n"
TURING, BLACKWELL = "-gencode=arch=compute_75,code=sm_75", "-gencode=arch=compute_100,code=sm_100"
PIC = "-Xcompiler=-fPIC"
RECIPES = {
    "runtime.so": ["runtime.cpp", "-shared", PIC, "-Xcompiler=-s", "--no-device-link"],
    "turing.fatbin": ["kernel.cu", "-fatbin", TURING],
    "blackwell.fatbin": ["kernel.cu", "-fatbin", BLACKWELL, "--compress-mode=size"],
    "ptx.fatbin": ["kernel.cu", "-fatbin", "-gencode=arch=compute_75,code=compute_75"],
    "turing.cubin": ["kernel.cu", "-cubin", TURING],
    "blackwell.cubin": ["kernel.cu", "-cubin", BLACKWELL],
    "kernel.ptx": ["kernel.cu", "-ptx", "-arch=sm_75"],
    "libprebuilt.a": ["kernel.cu", "-lib", PIC, TURING, "-Xfatbin=-compress-all"],
}
SETUP_PY = """\
import os, subprocess
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class WithNvcc(build_ext):
    def build_extension(self, extension):
        output = self.get_ext_fullpath(extension.name)
        os.makedirs(os.path.dirname(output), exist_ok=True)
        nvcc = NVCC[os.environ["CUWHEEL_CUDA"]]
        flags = ["-shared", "-Xcompiler=-fPIC", "-arch=sm_80"]
        flags += [f"-I{folder}" for folder in self.include_dirs]
        subprocess.run([nvcc, *flags, *extension.sources, "-o", output], check=True)

setup(ext_modules=[Extension("pkg._m", ["csrc/m.cu"])], cmdclass={"build_ext": WithNvcc})
"""


@pytest.fixture(scope="module")
def made(run_folder, cuda12, cuda13):
    """Return the path of one of the recipes' files, as a major's nvcc makes it."""
    toolkits = {12: cuda12, 13: cuda13}

    def path_of(name, major):
        def make(folder):
            folder.mkdir()
            (folder / "runtime.cpp").write_text(RUNTIME_ONLY)
            (folder / "kernel.cu").write_text(KERNEL_ONLY)
            run(toolkits[major].nvcc, *RECIPES[name], "-o", name, cwd=folder)

        return once(run_folder / f"cu{major}-{name}", make) / name

    return path_of


def inspect(data, piece=2**18):
    def chunks():
        return (data[start : start + piece] for start in range(0, len(data), piece))

    return inspect_file(chunks(), chunks)


def majors_of(data, piece=2**18):
    return [major for major in fitting_majors({"file": inspect(data, piece)}) if major >= 12]


def loading(folder, soname):
    library = shared_library(folder / soname, "int answer() {}")
    return factory.extension(folder / "_x.so", "answer()", library)


@pytest.mark.parametrize("major", [12, 13])
@pytest.mark.parametrize("name", RECIPES)
def test_each_kind_of_file_shows_its_major(made, name, major):
    expected = [12, 13] if (name, major) == ("kernel.ptx", 12) else [major]
    for piece in (2**18, 1021):
        assert majors_of(made(name, major).read_bytes(), piece) == expected


def test_the_static_runtime_shows_its_release(made, cuda12, cuda13):
    for toolkit in (cuda12, cuda13):
        assert inspect(made("runtime.so", toolkit.major).read_bytes()).runtime == toolkit.release


@pytest.mark.parametrize(
    ("soname", "majors"),
    [
        ("libnvrtc.so.12", [12]),
        ("libcublasLt-0a1b2c3d.so.13.1.0.3", [13]),
        ("libnvrtc-builtins-0a1b2c3d.so.12.9", [12]),
        ("libnppial.so.13", [13]),
        ("libcudart.so.11.0", []),
        ("libcufft.so.11", [12]),
        ("libcufft.so.12", [13]),
        ("libcusolver.so.11", [12]),
        ("libcusolverMg.so.12", [13]),
        ("libcusparse.so.12", [12, 13]),
        ("libcurand.so.10", [12, 13]),
        ("libcudnn.so.9", [12, 13]),
        ("libnppx.so.12", [12, 13]),
    ],
)
def test_sonames(tmp_path, soname, majors):
    assert majors_of(loading(tmp_path, soname)) == majors
    assert majors_of((tmp_path / soname).read_bytes()) == majors


def test_nothing_is_concluded_from_a_name_or_a_look_alike(tmp_path, made):
    source = r"""
        const char* names[] = {"cuCtxGetDevice_v2", "Cuda compilation tools, release 11.8"};
        const char magic[] = "\x50\xed\x55\xba\x01\x00\x10\x00\xff\xff\xff\xff\xff\xff";
        int version(int* out) { if (!out) return 1; *out = 12000; return 0; }
    """
    assert majors_of(shared_library(tmp_path / "x.so", source, "-O2").read_bytes()) == [12, 13]
    whole = made("runtime.so", 12).read_bytes()
    for size in (5, 63, 100, 1000):
        assert majors_of(whole[:size]) == [12, 13]
    assert inspect(b"libcudart.so.12") is None


def test_nvidias_own_libraries_may_hold_older_code_but_no_newer(made):
    # As cuBLAS 13 does, and so a module that links it statically.
    assert majors_of(made("libprebuilt.a", 12).read_bytes() + b"CUBLAS_LOGINFO_DBG") == [12, 13]
    assert majors_of(made("libprebuilt.a", 13).read_bytes() + b"CUBLAS_LOGINFO_DBG") == [13]


def test_a_huge_binary_takes_little_memory(made):
    def chunks():
        yield b"!<arch>\n"
        yield from (bytes(2**18) for _ in range(256))
        yield made("turing.fatbin", 13).read_bytes()

    tracemalloc.start()
    binary = inspect_file(chunks(), chunks)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert binary.archs == {"sm_75"}
    assert peak < 2**22


@pytest.mark.parametrize("name", ["runtime.so", "blackwell.fatbin"])
def test_merge_and_check_name_the_file(tmp_path, made, name):
    data = made(name, 13).read_bytes()
    message = refusal(tmp_path, *make_inputs(tmp_path, lambda n: basic(n) | {f"demo/{name}": data}))
    assert f"CUDA 12 build, but in it\n  demo/{name} holds" in message
    files = {"demo/__init__.py": "", "demo/_version.py": ""}
    for major in (12, 13):
        files |= {f"demo/cu{major}/__init__.py": "", f"demo/cu{major}/{name}": data}
    wheel = make_wheel(tmp_path, files)
    result = factory.cuwheel("check", wheel, "--json")
    (fault,) = json.loads(result.out)["other_major"]
    assert result.code == 1
    assert fault.startswith(f"demo/cu12/{name} holds")
    assert fault in factory.cuwheel("check", wheel).out


def test_a_package_may_ship_a_file_for_each_major(tmp_path, made):
    both = {f"demo/libx_cuda{n}0.so": made("runtime.so", n).read_bytes() for n in (12, 13)}
    wheel = merge(tmp_path, *make_inputs(tmp_path, lambda major: basic(major) | both))
    assert factory.cuwheel("check", wheel).code == 0
    both["demo/_x.so"] = loading(tmp_path, "libx_cuda120.so")
    inputs = make_inputs(tmp_path, lambda major: basic(major) | both)
    assert "13 build, but in it\n  demo/libx_cuda120.so" in refusal(tmp_path / "again", *inputs)


@pytest.mark.parametrize("hook", ["build_wheel", "build_editable"])
def test_a_library_of_the_other_major_is_not_linked(project, tmp_path, cuda13, hook):
    library = shared_library(tmp_path / "libnvjpeg.so.12", "int answer() {}")
    source = 'extern "C" int answer();\n' + returning("answer()")
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": source})
    settings = {"cuda": "13", "link-flags": str(library)}
    _, log = project.hook(hook, project.output_folder(), settings=settings, status=1)
    assert ".so loads libnvjpeg.so.12, which is of CUDA 12\nhint: the linker found" in log
    assert list(project.package.glob("*.so")) == []


@pytest.mark.parametrize(("major", "other"), [(12, 13), (13, 12)])
@pytest.mark.slow
def test_a_prebuilt_static_library(project, made, major, other):
    source = "int prebuilt();\n" + KERNEL.replace("version / 1000", "prebuilt()")
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": source})
    project.configure(f"[tool.cuwheel]\ncuda = '{major}'\narchs = '75'\nlibraries = ['prebuilt']")
    log = project.failure(library_dirs=str(made("libprebuilt.a", other).parent))
    assert f".so holds machine code for sm_75, which is of CUDA {other}" in log
    assert "hint: a prebuilt library" in log
    assert project.build(library_dirs=str(made("libprebuilt.a", major).parent)).value() == 0


@pytest.mark.slow
def test_prebuilt_data(project, made):
    project.configure("[tool.setuptools.package-data]\npkg = ['*.bin']")
    project.write({"a.bin": made("turing.fatbin", 13).read_bytes()})
    assert "pkg/a.bin holds machine code" in project.failure(cuda="12")
    _, log = project.hook("build_editable", project.root, settings={"cuda": "12"}, status=1)
    assert "src/pkg/a.bin holds machine code" in log
    (build,) = project.build().record["builds"]
    assert build == {"cuda": "13", "archs": ["sm_75"], "shared_libraries": []}
    project.write({"b.bin": made("turing.cubin", 12).read_bytes()})
    log = project.failure()
    assert "different CUDA majors" in log
    assert "a.bin" in log
    assert "b.bin" in log


@pytest.mark.slow
def test_an_editable_install_replaces_its_own_earlier_binaries(project, cuda12, cuda13):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    for major in ("12", "13"):
        settings = {"cuda": major, "archs": "75"}
        project.hook("build_editable", project.output_folder(), settings=settings)


def kept_setup_py(project, nvcc_by_major):
    files = {"/csrc/m.cu": plain_module() + KERNEL}
    return project.write(files | {"/setup.py": f"NVCC = {nvcc_by_major}\n{SETUP_PY}"})


@pytest.mark.slow
def test_a_setup_py_that_takes_the_wrong_nvcc(project, cuda12, cuda13):
    kept_setup_py(project, {"12": str(cuda13.nvcc)}).env["CUWHEEL_CUDA"] = "12"
    for hook in ("build_wheel", "build_editable"):
        _, log = project.hook(hook, project.output_folder(), status=1)
        assert "holds the static CUDA runtime, which is of CUDA 13\nhint: have setup.py" in log


@pytest.mark.slow
def test_a_setup_py_alone_gets_a_true_record_and_merges(project, cuda12, cuda13):
    kept_setup_py(project, {"12": str(cuda12.nvcc), "13": str(cuda13.nvcc)})
    halves = [project.build({"CUWHEEL_CUDA": major}) for major in ("12", "13")]
    assert [half.record["builds"] for half in halves] == [
        [{"cuda": toolkit.release, "archs": ["sm_80", "compute_80"], "shared_libraries": []}]
        for toolkit in (cuda12, cuda13)
    ]
    merged = cuwheel("merge", *(half.wheel for half in halves), "-o", project.output_folder())
    cuwheel("check", merged.stdout.strip())


@pytest.mark.slow
def test_a_large_binary_is_packed_in_pieces(project):
    source = 'asm(".section .rodata\\n.fill 1200000,8,0x12345\\n.text");\n' + returning(3)
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": source})
    cold, warm = project.build(), project.build()
    assert cold.value() == 3
    assert cold.binary().stat().st_size > 9e6
    assert warm.binary().read_bytes() == cold.binary().read_bytes()


@pytest.mark.slow
def test_cupys_published_wheels_merge_and_check(tmp_path):
    old, new = (factory.download(f"cupy-cuda{n}x==14.2.0", tmp_path / str(n)) for n in (12, 13))
    assert factory.cuwheel("check", merge(tmp_path, old, new, "--name=cupy")).code == 0
    with zipfile.ZipFile(new) as archive:
        (name,) = (name for name in archive.namelist() if name.startswith("cupy/cuda/cub.cpython"))
        assert majors_of(archive.read(name)) == [13]
