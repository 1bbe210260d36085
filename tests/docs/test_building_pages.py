"""Follow the pages on building."""

import json
import re
import shutil
import sys

import pytest

from support.environments import pypi_packages
from support.manual import add_to_pyproject, blocks, follow
from support.projects import KERNEL, REPOSITORY, run


@pytest.mark.slow
def test_moving_from_setup_py(fast):
    shutil.move(fast.package / "_cpp", fast.root / "csrc")
    backend, settings = blocks("docs/guides/move-in.md", "toml")
    assert backend in (REPOSITORY / "docs/guides/new-project.md").read_text()
    add_to_pyproject(fast, settings)
    assert fast.build().output("import fast; print(fast.scale.__name__)") == "scale"


@pytest.mark.slow
def test_sources(fast):
    (example,) = blocks("docs/reference/sources.md", "python")
    assert f"# {run(sys.executable, '-c', example, cwd=fast.root).stdout}" in example
    assert fast.build(cuda="12").record == json.loads(*blocks("docs/reference/sources.md", "json"))


def test_settings(fast):
    add_to_pyproject(fast, *blocks("docs/reference/settings.md", "toml"))
    del fast.env["CUWHEEL_ARCHS"]
    assert [fast.plan("-C", f"cuda={major}")["archs"][0] for major in (12, 13)] == [
        "sm_70",
        "sm_80",
    ]


def test_toolkits(fast):
    doctor, for_own_gpus = blocks("docs/reference/toolkits.md", "sh")
    assert "trial kernel compiled" in follow(doctor, fast)
    fast.env["CUWHEEL_ARCHS"] = "75,80,90"
    assert "sm_80\n" in follow(for_own_gpus.replace("pip install", "cuwheel plan"), fast)


@pytest.mark.slow
def test_linking(fast, run_folder, cuda12):
    add_to_pyproject(fast, *blocks("docs/guides/nvidia-libraries.md", "toml"))
    site = pypi_packages(
        run_folder, "pypi-nvrtc-12", f"cuda-toolkit[nvrtc,cudart]=={cuda12.release}.*"
    )
    record = fast.build({"PYTHONPATH": site}, cuda="12").record
    assert record["builds"][0]["shared_libraries"] == ["cudart", "nvrtc"]


@pytest.mark.slow
def test_keeping_a_cmake_core(fast):
    (lists,) = re.findall(
        r"```cmake\n(.*?)```", (REPOSITORY / "docs/guides/recipes.md").read_text(), re.S
    )
    fast.write({"/native/CMakeLists.txt": lists, "/native/core.cu": KERNEL})
    add_to_pyproject(fast, *blocks("docs/guides/cmake.md", "toml"))
    code = "import ctypes, fast; print(ctypes.CDLL(fast.__path__[0] + '/libcore.so')._Z5valuev())"
    assert fast.build().output(code) == "13"


def test_cache(fast, tmp_path):
    fast.env["CUWHEEL_CACHE_DIR"] = tmp_path / "cache"
    assert "4 of 4 steps would run" in follow("".join(blocks("docs/concepts/cache.md", "sh")), fast)
