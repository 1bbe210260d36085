import os
import sys

import pytest

from cuwheel._settings.values import CudaRequest
from cuwheel._toolchain.discovery import find_toolkit
from support.needs import has_gpu, missing
from support.projects import Project, run
from support.releases import need_release_tools

# What a developer's shell may hold, and would change what the tests build.
_SETTINGS = (
    "CUDAARCHS",
    "MAX_JOBS",
    "TORCH_CUDA_ARCH_LIST",
    "SOURCE_DATE_EPOCH",
    "MYPKG_CUDA_MAJOR",
)
_PLACES = ("CUWHEEL_TOOLKITS_DIR", "CUWHEEL_SYSTEM_DIRS")
_PASSED = "cuwheel/passed"


def pytest_addoption(parser):
    parser.addoption("--rest", action="store_true", help="leave out what passed in the last run")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--rest"):
        passed = set(config.cache.get(_PASSED, []))
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
        items[:] = [item for item in items if item.nodeid not in passed]


def pytest_terminal_summary(terminalreporter, config):
    if hasattr(config, "cache") and not hasattr(config, "workerinput"):
        config.cache.set(_PASSED, [each.nodeid for each in terminalreporter.getreports("passed")])


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no NVIDIA GPU with a driver on this machine")


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory):
    """One folder for the whole run, whichever worker asks."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def _one_fresh_cache(run_folder):
    """Tests share the steps that they have in common, and never touch the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name in _SETTINGS or (name.startswith("CUWHEEL_") and name not in _PLACES):
                patch.delenv(name)
        patch.setenv("CUWHEEL_CACHE_DIR", str(run_folder / "cache"))
        yield


def _toolkit(major):
    toolkit = find_toolkit(CudaRequest(major))
    return toolkit or missing(f"no CUDA {major} toolkit; run `cuwheel toolkit install {major}`")


@pytest.fixture(scope="session")
def cuda12():
    return _toolkit(12)


@pytest.fixture(scope="session")
def cuda13():
    return _toolkit(13)


@pytest.fixture(scope="session")
def release_tools():
    need_release_tools()


@pytest.fixture
def torch():
    """For tests marked ``gpu``."""
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    return torch


@pytest.fixture
def project(tmp_path):
    """An empty project called ``pkg``, in the src layout."""
    return Project(tmp_path / "project")


@pytest.fixture
def editable(tmp_path):
    """Installs a project in place, and returns a function that runs code against that install."""

    def install(project, **settings):
        folder = project.output_folder()
        name, _ = project.hook("build_editable", folder, settings=settings)
        run(sys.executable, "-m", "zipfile", "-e", folder / name, folder / "site")
        start = f"import site; site.addsitedir({str(folder / 'site')!r})\n"
        return lambda code: run(sys.executable, "-P", "-c", start + code, cwd=folder).stdout.strip()

    return install
