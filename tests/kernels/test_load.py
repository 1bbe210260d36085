import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cuwheel._kernels.core import current_settings
from cuwheel._kernels.request import make_request
from cuwheel.errors import CompileError, ProjectError
from support.needs import need_program
from support.standin import compile_driver

STORE = "__global__ void store(int* out) { *out = VALUE; }"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_an_edited_header_gives_new_code_beside_the_old(load, tmp_path):
    write(
        tmp_path, {"src/k.cu": f'#include "../value.h"\n{STORE}', "value.h": "#define VALUE 1111"}
    )
    first = load(tmp_path / "src/k.cu")
    assert load(tmp_path / "src/k.cu") is first
    write(tmp_path, {"value.h": "#define VALUE 2222"})
    os.utime(tmp_path / "value.h", (0, 0))
    second = load(tmp_path / "src/k.cu")
    assert "1111" in first.PTX
    assert "2222" in second.PTX
    assert "1111" not in second.PTX


def test_options_reach_the_compiler_and_paths_start_here(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"a b/a.h": "#define A 100", "other/b.h": "#define B 20"})
    source = f"#include <a.h>\n#include <b.h>\n#define VALUE (A + B + C + sizeof(TEXT))\n{STORE}"
    module = load(
        source=source,
        archs=["sm_75", 9.0],
        defines={"C": 3000, "TEXT": '"a, $(b)"'},
        include_dirs=Path("a b"),
        nvcc_flags=["-Iother", "-lineinfo"],
    )
    assert "3128" in module.PTX
    assert ".loc" in module.PTX
    assert ".target sm_90" in module.PTX
    assert '"sm_75, sm_90"' in Path(module.__file__).read_text()


@pytest.mark.parametrize("options", [{}, {"defines": ["NDEBUG"]}, {"nvcc_flags": ["-DNDEBUG"]}])
def test_assert_is_kept_unless_the_caller_defines_ndebug(load, options):
    module = load(source="#include <assert.h>\n__global__ void k(int n) { assert(n); }", **options)
    assert ("__assertfail" in module.PTX) == (not options)


def test_a_folder_gives_the_kernels_of_all_its_files(load, tmp_path):
    files = {
        "shared.cuh": "template <class T> __global__ void fill(T*) {}\n"
        "template __global__ void fill<int>(int*);",
        "a.cu": '#include "shared.cuh"\n__global__ void run(int a) {}',
        "deep/b.cu": '#include "shared.cuh"\n__global__ void run(int b) {}',
        "device_only.cu": "__device__ int unused() { return 1; }",
        "notes.cpp": "not C++ at all",
    }
    write(tmp_path, files)
    found = {repr(kernel) for kernel in load(tmp_path).KERNELS.values()}
    assert found == {"<kernel fill_int(arg0)>", "<kernel run_a(a)>", "<kernel run_b(b)>"}


def test_calls_between_files_need_rdc_and_the_error_says_so(load, tmp_path):
    files = {
        "_k.cu": "__device__ int far();\nstatic __global__ void near(int* out) { *out = far(); }",
        "_cpp/k/far.cu": "__device__ int far() { return 5; }",
    }
    write(tmp_path, files)
    with pytest.raises(CompileError, match="needs `rdc = true`"):
        load(tmp_path / "_k.cu")
    module = load(tmp_path / "_k.cu", rdc=True)
    (image,) = Path(module.__file__).parent.glob("*.fatbin")
    assert f".text.{module.near.symbol}".encode() in image.read_bytes()


def test_a_file_saved_on_windows(load, tmp_path):
    (tmp_path / "k.cu").write_bytes(
        b"\xef\xbb\xbf// gr\xf6\xdfe\r\n__global__ void k(int n) {}\r\n"
    )
    assert repr(load(tmp_path / "k.cu").k) == "<kernel k(n)>"


def test_an_error_shows_the_users_file_and_line(load, tmp_path):
    write(tmp_path, {"bad.cu": "\n\n__global__ void k() { oops; }"})
    with pytest.raises(CompileError, match=re.escape(f"{tmp_path}/bad.cu(3): error") + ".*oops"):
        load(tmp_path / "bad.cu")


def test_no_header_is_added(load):
    with pytest.raises(CompileError, match=r'source.cu\(2\): error: identifier "__half" is undef'):
        load(source="\n__global__ void k(__half* x) {}")


def test_a_warning_is_shown_once_and_a_static_kernel_draws_none(load, capsys):
    load(source="static __global__ void k(int* x) { *x = 1 / 0; }")
    shown = capsys.readouterr().err
    assert shown.count("division by zero") == 1
    assert shown.count("never referenced") == 0


def test_source_with_no_kernel(load):
    with pytest.raises(CompileError, match=r"defines no __global__ function\n.*instantiated"):
        load(source="template <class T> __global__ void k(T*) {}")


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        (None, {}, "a path or source="),
        ("k.cu", {"source": STORE}, "only one of them"),
        (STORE, {}, r"write load\(source=\.\.\.\)"),
        (None, {"source": STORE.encode()}, "takes text, not bytes"),
        (None, {"source": "empty/k.cu"}, r"write load\('empty/k.cu'\)"),
        (["k.cu"], {}, "takes one path, not list"),
        ("k.cu", {"include_dirs": "absent"}, "absent, which is no folder"),
        ("absent.cu", {}, "absent.cu: no such file or folder"),
        ("empty", {}, "empty holds no .cu file"),
        ("empty/k.py", {}, "is not a .cu file"),
        ("k.cu", {"archs": "grasshopper"}, "'grasshopper' is not a GPU arch"),
        ("k.cu", {"defines": ["A B"]}, r"defines=\['A B'\] is not valid"),
        ("k.cu", {"nvcc_flags": ["-arch=sm_90"]}, "set `archs`"),
    ],
)
def test_mistakes(load, tmp_path, monkeypatch, path, options, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"k.cu": STORE, "empty/k.py": ""})
    with pytest.raises(ProjectError, match=message):
        load(path, **options)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("at::Tensor f(at::Tensor x);", True),
        ("#include <torch/extension.h>\nusing namespace at; Tensor f();", True),
        ('// was at::Tensor\n/* torch::Tensor */ char* s = "at::Tensor";', False),
        ("mat::Tensor f();", False),
        ("#if 0\n#include <ATen/ATen.h>\n#endif", False),
        ('char* s = R"(\n#include <torch/extension.h>\n)";', False),
        ("\ufeff#include /* all of it */ <torch/extension.h>\r\n", True),
    ],
)
def test_which_source_is_for_torch(source, expected):
    assert make_request(current_settings(), source=source).uses_torch == expected


def test_an_include_in_a_comment_does_not_ask_for_pytorch(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    module = load(source="/*\n#include <torch/extension.h>\n*/\n__global__ void k() {}")
    assert list(module.KERNELS) == ["k"]


GPUS = """
#include <stdio.h>
#include <stdlib.h>
static int started;
int cuInit(void) { return started = 1, puts("started"), fflush(stdout); }
int cuDeviceGetCount(int* count) { *count = atoi(getenv("GPUS")) > 0; return !started; }
int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
int cuDeviceGet(void) { return 0; }
int cuDeviceGetAttribute(int* value, int which) { *value = which == 75 ? 8 : 6; return 0; }
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(int* count) { *count = atoi(getenv("GPUS")); return 0; }
int nvmlDeviceGetHandleByIndex_v2(int index, long* handle) { *handle = index; return 0; }
int nvmlDeviceGetCudaComputeCapability(long gpu, int* major, int* minor) {
    *major = 8 + gpu, *minor = 6;
    return 0;
}
"""


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [("1", "^86$"), ("2", "^started\n86$"), ("0", 'no GPU here.*\n.*archs="90"')],
    ids=["one kind", "two kinds, one visible", "none"],
)
def test_the_default_arch_is_found_without_starting_the_driver(tmp_path, gpus, expected):
    command = [need_program("gcc"), "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=GPUS, text=True, check=True)
    (tmp_path / "libnvidia-ml.so.1").symlink_to("libcuda.so.1")
    script = """
from cuwheel._kernels.core import current_settings, local_toolchain
from cuwheel.errors import ProjectError
try:
    print(*local_toolchain(current_settings()).archs.machine)
except ProjectError as error:
    print(error)
"""
    printed = python(script, GPUS=gpus, LD_LIBRARY_PATH=str(tmp_path), CUWHEEL_ARCHS="")
    assert re.search(expected, printed), printed


@pytest.mark.slow
def test_many_processes_load_at_once_and_the_next_one_compiles_nothing(load, tmp_path):
    write(tmp_path, {"k.cu": f"#define VALUE 7\n{STORE}"})
    script = """
import sys, cuwheel
compiles = []
def note(event, details):
    if event == "subprocess.Popen" and "-o" in details[1]:
        compiles.append(details[1])
sys.addaudithook(note)
module = cuwheel.load(sys.argv[1], archs=80)
print(module.store, bool(compiles), "elftools" in sys.modules, "torch" in sys.modules)
"""
    (tmp_path / "tmp").mkdir()
    places = {"CUWHEEL_CACHE_DIR": str(tmp_path / "cache"), "TMPDIR": str(tmp_path / "tmp")}
    with ThreadPoolExecutor(3) as pool:
        first = list(pool.map(lambda _: python(script, tmp_path / "k.cu", **places), range(3)))
    assert all(each.startswith("<kernel store(out)>") for each in first)
    assert "<kernel store(out)> True True False" in first
    assert python(script, tmp_path / "k.cu", **places) == "<kernel store(out)> False False False"
    assert not list((tmp_path / "tmp").iterdir())


def test_the_launcher_finds_the_driver_by_its_real_name_and_needs_nothing_else(load, tmp_path):
    folder = Path(load(source="__global__ void k() {}").__file__).parent
    compile_driver(tmp_path / "libcuda.so.1")
    script = """
import ctypes, importlib, os, sys
sys.modules["cuwheel"] = None
sys.path.insert(0, os.path.dirname(sys.argv[1]))
module = importlib.import_module(os.path.basename(sys.argv[1]))
assert "libcuda" not in open("/proc/self/maps").read()
driver = ctypes.CDLL("libcuda.so.1")
driver.standin_reset(b"/dev/stdout")
driver.standin_declare(module.k.symbol.encode(), 0, None)
module.k[3, 4]()
"""
    assert '"grid": [3, 1, 1]' in python(script, folder, LD_LIBRARY_PATH=str(tmp_path))

    command = [need_program("readelf"), "-dVW", folder / "_launcher.abi3.so"]
    needs = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert set(re.findall(r"library: \[(lib\w+)", needs)) <= {"libc", "libm", "libdl"}
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs))) <= 17
