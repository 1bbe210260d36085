"""What came with aed209b: the other shapes of a project, sdists, downloads and PyTorch's wheels."""

import copy
import json
import shutil
import sys
import tarfile
import tomllib

import pytest

from compatibility import test_projects_and_files as first
from compatibility.settings_keys import settings_keys
from cuwheel._settings.release_table import release_settings
from support.needs import need_module
from support.projects import PYX, Project, cuwheel, plain_module, returning, run
from support.torch_sources import REGISTERED

pytestmark = pytest.mark.parametrize("release", ["aed209b"], indirect=True)

SETTINGS = """
[tool.setuptools.package-data]
pkg = ["*.dat"]

[tool.cuwheel]
cuda = "none"
cxx-flags = ["-O0"]
c-flags = ["-DC_FLAG=2"]
generate = [["{python}", "tools/generate.py", "{generated}"]]
exclude-sources = ["src/pkg/_unused.pyx"]
cython-annotate = true
cython-shared-utility = "pkg._common"

[tool.cuwheel.cpu]
defines = { ON_CPU = 30 }

[tool.cuwheel.files."csrc/core.c"]
defines = { PER_FILE = 400 }

[tool.cuwheel.shared-libraries."pkg.core"]
sources = ["csrc/core.c"]

[tool.cuwheel.modules."pkg.named"]
sources = ["csrc/named.cpp", "csrc/both.cu", "{generated}/*.cpp"]
libraries = ["pkg.core"]
binding = "c-api"
cu-as-cpp = true

[tool.cuwheel.modules."pkg._m"]
without-cuda = "host-only"

[tool.cuwheel.release]
python = ["3.12", "3.14t"]
machine = ["x86_64", "aarch64"]
manylinux = "2_34"
exclude = ["libother.so.1"]
torch = ["2.11", "2.12"]
test-command = ["pytest", "tests"]
test-requires = ["pytest"]
test-torch = ["2.12"]
"""

SOURCES = {
    "_m.pyx": PYX,
    "_cpp/m/host.cpp": '#include "../../table.def"\n' + returning("IN_TABLE"),
    "_cpp/m/device.cu": "__global__ void unused() {}\n",
    "_unused.pyx": "not Cython at all",
    "table.def": "#define IN_TABLE 7\n",
    "weights.dat": "data\n",
    "/csrc/core.c": returning("C_FLAG + ON_CPU + PER_FILE", "core"),
    "/csrc/named.cpp": plain_module("named"),
    "/csrc/both.cu": 'extern "C" int core();\nint written();\n' + returning("core() + written()"),
    "/tools/number.py": "NUMBER = 5000\n",
    "/tools/generate.py": """\
        import sys, number
        with open(sys.argv[1] + "/written.cpp", "w") as file:
            file.write("int written() { return %d; }" % number.NUMBER)
        """,
}

# The private name is the release's, and so fixed.
KEEP_HEADERS = """
import pathlib, sys
from cuwheel._core.toolchain.downloads import kept_download
def fill(folder):
    (folder / "torch").mkdir(parents=True)
    (folder / "torch/include").symlink_to(sys.argv[1])
    (folder / "torch/version.py").write_text("__version__ = '2.11.0+cu130'\\ncuda = '13.0'\\n")
    (folder / "newest-python").write_text("14\\n")
kept_download(f"torch-2.11.0-{sys.argv[2]}", "Headers of PyTorch 2.11.0", fill)
"""


def sample(folder):
    return Project(folder / "project").configure(SETTINGS).write(SOURCES)


def assert_whole(built):
    assert built.value("pkg._m") == 7
    assert built.value("pkg.named") == 5432
    assert "pkg/weights.dat" in built.names
    assert "pkg/table.def" not in built.names


def test_the_two_projects_set_every_released_key(release):
    tables = {"*", "^cu[0-9]{2}$", "cpu", "files", "modules", "release", "shared-libraries"}
    keys = {path[-1] for path in settings_keys(release)} - tables
    unset = {key for key in keys if f"\n{key} = " not in first.SETTINGS + SETTINGS}
    assert unset == {"limited-api"}


def test_the_release_table_means_the_same(release):
    settings = release_settings(tomllib.loads(SETTINGS), {})
    assert [str(python) for python in settings.python] == ["3.12", "3.14t"]
    assert settings.machine == ("x86_64", "aarch64")
    assert settings.manylinux == "2.34"
    assert settings.exclude == ("libother.so.1",)
    assert settings.torch == ((2, 11), (2, 12))
    assert settings.test_command == ("pytest", "tests")
    assert settings.test_requires == ("pytest",)
    assert settings.test_torch == ((2, 12),)


@pytest.mark.slow
def test_the_project_and_its_old_sdist_build_the_same_modules(release, released, tmp_path):
    project = sample(tmp_path)
    old = project.build(released)
    assert_whole(old)
    shutil.rmtree(project.root / "build")

    with tarfile.open(project.sdist(released)) as archive:
        archive.extractall(tmp_path, filter="data")
    unpacked = copy.copy(project)
    unpacked.root = tmp_path / "pkg-1.0"
    assert json.loads((unpacked.root / "cuwheel-sdist.json").read_text())["format"] == 1

    for source in (project, unpacked, project.unpacked_sdist()):
        new = source.build()
        assert_whole(new)
        assert new.names == old.names
        assert new.wheel.name == old.wheel.name


def test_old_downloads_are_listed_and_used(release, released, project, tmp_path):
    kept = {"CUWHEEL_TOOLKITS_DIR": tmp_path / "toolkits"}
    headers = tmp_path / "include"
    (headers / "c10").mkdir(parents=True)
    (headers / "c10/number.h").write_text("#define NUMBER 11\n")
    machine = run("uname", "-m").stdout.strip()
    run(sys.executable, "-P", "-c", KEEP_HEADERS, headers, machine, env=released | kept)
    assert "Headers of PyTorch 2.11.0: " in cuwheel("toolkit", "list", env=kept).stdout

    project.write({"_m.cpp": "#include <c10/number.h>\n" + plain_module() + returning("NUMBER")})
    built = project.build(kept, torch="2.11", cuda="none")
    assert "pkg/_m/torch2_11.so" in built.names


@pytest.mark.slow
def test_old_wheels_for_pytorch_merge_and_load(release, released, project, cuda12, cuda13):
    need_module("torch")
    project.write({"_C.cpp": REGISTERED, "_cpp/C.cpp": returning(3)})
    wheels = [project.build(released, cuda=major).wheel for major in ("12", "13")]
    merged = first.merge(wheels, project.output_folder())
    cuwheel("check", merged.wheel)
    code = "import torch, pkg._C; print(torch.ops.pkg.times(torch.ones(1)).item())"
    assert merged.output(code) == "3.0"
