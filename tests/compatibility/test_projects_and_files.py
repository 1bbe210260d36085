"""The first release's project builds today, and what each release stored opens whole."""

import functools
import json
import shutil
import sys
from pathlib import Path

import pytest

from compatibility.settings_keys import settings_keys
from support.environments import without_toolkits
from support.needs import need_module
from support.projects import KERNEL, PYX, Built, Project, cuwheel, plain_module, returning, run

MAJORS = (12, 13)

# Every key but `cuda`, which each build gives, and `limited-api`, which pybind11 rules out.
SETTINGS = """
[tool.cuwheel]
archs = "75"
jobs = 2
debug = false
cache = true
cache-dir = "../cache"
cache-size = "1GB"
launcher = ["env"]
cuda-runtime = "static"
include-dirs = ["vendor"]
defines = { DEFINED = 2 }
cxx-flags = ["-O0", "-DCXX_FLAG=3"]
nvcc-flags = ["-DNVCC_FLAG=4"]
cython-directives = { cdivision = true }

[tool.cuwheel.cu12]
cython-env = { MAJOR = 12 }

[tool.cuwheel.cu13]
archs = "80"
cython-env = { MAJOR = 13 }
build-requires = ["packaging>=24"]

[tool.cuwheel.modules."pkg._m"]
rdc = true

[tool.cuwheel.modules."pkg._plain"]
sources = ["csrc/*.cpp"]
libraries = ["vendored"]
library-dirs = ["vendor"]
link-flags = ["-Wl,--wrap=wrapped"]
"""

SOURCES = {
    "_m.pyx": PYX
    + """
cdef int limit():
    return LIMIT

def settings(int two=2):
    return MAJOR, -7 // two, limit()
""",
    "_m.pxd": 'cdef int limit()\ncdef extern from "limit.h":\n    int LIMIT\n',
    "_include/limit.h": "#define LIMIT 100\n",
    "_cpp/m/device.cu": "__device__ int elsewhere() { return 1; }\n",
    "_cpp/m/value.cu": """\
        #include "limit.h"
        __device__ int elsewhere();
        __global__ void fill(int* out) { *out = elsewhere(); }
        int value() {
          int version;
          cudaRuntimeGetVersion(&version);
          return version / 1000 * 1000 + LIMIT + NVCC_FLAG;
        }
        """,
    "_bound.cpp": """\
        #include <pybind11/pybind11.h>
        #include "limit.h"
        PYBIND11_MODULE(_bound, m) { m.def("get", [] { return LIMIT + 10 * DEFINED + CXX_FLAG; }); }
        """,
    "_plain.cpp": plain_module("_plain"),
    "/csrc/value.cpp": '#include "vendored.h"\nextern "C" int __wrap_wrapped() { return 6; }\n'
    + returning("10 * vendored() + wrapped()"),
    "/vendor/vendored.h": 'extern "C" int vendored(), wrapped();\n',
    "/vendor/vendored.c": returning(5, "vendored"),
    "_ops.cu": "__global__ void scale(float* values, float factor) { *values *= factor; }\n",
}

REPORT = """
import inspect, json, pkgutil, pkg
from pkg import _bound, _m, _ops, _plain
print(json.dumps({
    "modules": [module.name for module in pkgutil.iter_modules(pkg.__path__)],
    "cuda": _m.get(),
    "cython": _m.settings(),
    "pybind11": _bound.get(),
    "linked": _plain.get(),
    "kernels": {name: str(inspect.signature(kernel)) for name, kernel in _ops.KERNELS.items()},
}))
"""

DEPENDENT = {
    "_m.pyx": "from pkg._m cimport LIMIT, limit\ndef get():\n    return LIMIT + limit()\n",
    "_n.cpp": plain_module("_n"),
    "_cpp/n.cpp": "#include <pkg/_include/limit.h>\n" + returning("LIMIT"),
}

# The installer's last step, without its download. A release's private names are fixed.
WRITE_TOOLKIT_RECORD = """
import pathlib, sys
try:
    from cuwheel._toolchain.installs import write_record
except ImportError:
    from cuwheel._core.toolchain.installs import write_record
write_record(pathlib.Path(sys.argv[1]), sys.argv[2], ["nvrtc"])
"""


def expected(major, limit=100):
    return {
        "modules": ["_bound", "_m", "_ops", "_plain"],
        "cuda": major * 1000 + limit + 4,
        "cython": [major, -3, limit],
        "pybind11": limit + 23,
        "linked": 56,
        "kernels": {"scale": "(values, factor)"},
    }


def report(built, major=None):
    choose = f"import os; os.environ['PKG_CUDA_MAJOR'] = '{major}'" if major else ""
    return json.loads(built.output(choose + REPORT))


def sample(folder):
    """The project, with its cache beside it."""
    project = Project(folder / "project").configure(SETTINGS).write(SOURCES)
    project.env = {"CUWHEEL_CACHE_DIR": None}
    run("gcc", "-c", "-fPIC", "vendored.c", cwd=project.root / "vendor")
    run("ar", "rcD", "libvendored.a", "vendored.o", cwd=project.root / "vendor")
    return project


def merge(wheels, folder, variables=None):
    return Built(Path(cuwheel("merge", *wheels, "-o", folder, env=variables).stdout.strip()), "")


class Stored:
    """What a user of the release has: a wheel for each major, their merge, and a cache."""

    def __init__(self, folder, released):
        project = sample(folder)
        self.builds = {major: project.build(released, cuda=str(major)) for major in MAJORS}
        self.wheels = [built.wheel for built in self.builds.values()]
        self.merged = merge(self.wheels, folder / "merged", released)
        self.cache = folder / "cache"


@pytest.fixture(scope="module")
def stored(tmp_path_factory, released, cuda12, cuda13):
    need_module("pybind11")
    need_module("elftools")
    return Stored(tmp_path_factory.mktemp("stored"), released)


@pytest.fixture
def upgraded(stored, tmp_path):
    """The project, with a copy of the cache as the release left it."""
    shutil.copytree(stored.cache, tmp_path / "cache")
    return sample(tmp_path)


@pytest.fixture(scope="session")
def uncached(tmp_path_factory):
    """The bytes of today's CUDA 13 wheel for a LIMIT, built once with no cache at all."""

    @functools.cache
    def build(limit):
        project = with_limit(sample(tmp_path_factory.mktemp("uncached")), limit)
        return project.build(cuda="13", cache="false").wheel.read_bytes()

    return build


def with_limit(project, limit):
    return project.write({"_include/limit.h": f"#define LIMIT {limit}\n"})


@pytest.mark.parametrize("release", ["be04c4a"], indirect=True)
def test_the_project_sets_every_released_key(release):
    tables = {"modules", "*", "^cu[0-9]{2}$"}
    keys = {path[-1] for path in settings_keys(release)} - tables
    unset = {key for key in keys if f"\n{key} = " not in SETTINGS}
    assert unset == {"cuda", "limited-api"}


@pytest.mark.slow
def test_the_project_builds_the_same_modules(stored, upgraded, uncached):
    for major, old in stored.builds.items():
        new = upgraded.build(cuda=str(major))
        assert report(new) == report(old) == expected(major)
        assert new.wheel.name == old.wheel.name
        assert {name for name in old.names - new.names if not name.startswith("pkg/_ops/")} == set()
        assert old.record["builds"][0].items() <= new.record["builds"][0].items()
        if major == 13:  # The old cache was not misread.
            assert new.wheel.read_bytes() == uncached(100)
    assert "packaging>=24" in upgraded.requirements(cuda="13")


@pytest.mark.slow
@pytest.mark.parametrize("release", ["be04c4a"], indirect=True)
def test_the_limited_api_gives_the_same_wheel_tag(project, released):
    project.configure('[tool.cuwheel]\nlimited-api = "3.11"\n')
    project.write({"_m.pyx": PYX, "_cpp/m.cpp": returning(4)})
    old, new = project.build(released), project.build()
    assert new.wheel.name == old.wheel.name
    assert new.names == old.names
    assert new.value() == 4


@pytest.mark.slow
def test_merge_takes_the_old_wheels(stored, tmp_path):
    merged = merge(stored.wheels, tmp_path)
    cuwheel("check", merged.wheel)
    for old, new in zip(stored.merged.record["builds"], merged.record["builds"], strict=True):
        assert old.items() <= new.items()
    for major in MAJORS:
        assert report(merged, major) == report(stored.merged, major) == expected(major)


@pytest.mark.slow
def test_check_and_include_dir_take_the_old_merged_wheel(stored):
    checked = json.loads(cuwheel("check", stored.merged.wheel, "--json").stdout)
    assert checked["ok"] is True
    assert checked["majors"] == list(MAJORS)
    variables = {"PYTHONPATH": stored.merged.site}
    for major, half in stored.builds.items():
        folder = cuwheel("include-dir", "pkg", "--cuda", major, env=variables).stdout.strip()
        assert next(Path(folder).glob("pkg/_m.*.so")).read_bytes() == half.binary().read_bytes()


@pytest.mark.slow
def test_a_dependent_builds_against_the_old_merged_package(stored, tmp_path):
    user = Project(tmp_path / "user", "user", "src/user").write(DEPENDENT)
    code = "from user import _m, _n; print(_m.get(), _n.get())"
    for major in MAJORS:
        built = user.build({"PYTHONPATH": stored.merged.site}, cuda=str(major))
        variables = {"PYTHONPATH": f"{stored.merged.site}:{built.site}", "PKG_CUDA_MAJOR": major}
        assert run(sys.executable, "-P", "-c", code, env=variables).stdout == "200 100\n"


def test_an_old_toolkit_is_listed(released, tmp_path):
    """With no real toolkit: if records could not be read, a test that needs one would only skip."""
    root = tmp_path / "12.9"
    (root / "bin").mkdir(parents=True)
    (root / "bin/nvcc").touch()
    run(sys.executable, "-P", "-c", WRITE_TOOLKIT_RECORD, root, "12.9", env=released)
    listed = cuwheel("toolkit", "list", env={"CUWHEEL_TOOLKITS_DIR": tmp_path}).stdout
    assert all(fact in listed for fact in ("CUDA 12.9", "nvrtc", str(root)))


def test_an_old_toolkit_is_used(project, released, tmp_path, cuda12):
    machine = without_toolkits(tmp_path / "toolkits")
    root = tmp_path / "toolkits" / cuda12.release
    (root / "bin").mkdir(parents=True)
    (root / "bin/nvcc").symlink_to(cuda12.nvcc)
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    assert "no CUDA 12 toolkit" in project.failure(machine, cuda="12", archs="75")

    run(sys.executable, "-P", "-c", WRITE_TOOLKIT_RECORD, root, cuda12.release, env=released)
    assert project.build(machine, cuda="12", archs="75").value() == 12


@pytest.mark.slow
def test_the_old_cache_hides_no_edit(upgraded, uncached):
    over_the_cache = with_limit(upgraded, 200).build(cuda="13")
    assert report(over_the_cache) == expected(13, 200)
    assert over_the_cache.wheel.read_bytes() == uncached(200)


@pytest.mark.slow
def test_the_cache_commands_work_on_the_old_cache(upgraded, tmp_path):
    def cache(*words):
        return cuwheel("cache", *words, cwd=upgraded.root, env=upgraded.env).stdout

    def files():
        return {path for path in (tmp_path / "cache").rglob("*") if path.is_file()}

    old = files()
    assert old
    assert str(tmp_path) in cache("info")
    assert files() >= old
    cache("prune", "--size", "100KB")
    cache("clear")
    assert files() & old == set()
