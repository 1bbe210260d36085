"""Wheels past PyPI's limit: the table of their bytes, and the stub that stands for them."""

import re
import shutil
import sys

import pytest

from cuwheel._release.size_report import WheelBytes
from support.needs import need_module
from support.projects import Project, cuwheel, plain_module, returning, run
from support.releases import need_release_tools, release
from support.static_server import NOISE, install, packaging_wheel, serving

pytestmark = pytest.mark.slow

THIS_PYTHON = ("--python", f"3.{sys.version_info.minor}")
KERNELS = "".join(
    f"__global__ void k{n}(float* x) {{ x[{n}] = sinf(x[0]) * powf(x[1], x[2]) + tanf(x[3]); }}\n"
    for n in range(30)
)


@pytest.fixture(scope="module", autouse=True)
def _tools():
    need_release_tools()


def test_the_table_adds_up_and_its_savings_come_true(project):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNELS + returning(1)})
    options = (*THIS_PYTHON, "--no-test", "-C", "archs=80,90+PTX", "-C", "nvcc-flags=-lineinfo")
    log = release(project, *options, "--size-limit", "100kB").stderr
    assert re.search(r"\n +cu12 +cu13 +shared +in all\n +sm_80 .*\n +sm_90 .*\n +compute_90 ", log)
    assert re.search(r"not ready for PyPI: .* and the limit is", log)
    for remedy in ("`compress = true` under [tool.cuwheel.cu12]", "PTX", "--cuda 13", "-lineinfo"):
        assert any(line.startswith("  save ") and remedy in line for line in log.splitlines())

    (wheel,) = project.root.glob("dist/*.whl")
    size, sizes = wheel.stat().st_size, WheelBytes(wheel).sizes
    assert sum(each.total() for each in sizes.values()) == pytest.approx(size, rel=0.02)
    release(project, *THIS_PYTHON, "--no-test", "-C", "archs=90+PTX", "-C", "nvcc-flags=-lineinfo")
    assert size - wheel.stat().st_size == pytest.approx(
        sizes["cu12"]["sm_80"] + sizes["cu13"]["sm_80"], rel=0.25
    )


def test_strict_stops_before_any_compile_and_delivers_nothing(project):
    project.write({"_m.cpp": "#error compiled"}).configure('classifiers = ["Made :: Up"]')
    log = release(project, *THIS_PYTHON, "--strict", status=1).stderr
    assert "'Made :: Up' is unknown" in log
    assert "the tag is v2.0" in release(project, *THIS_PYTHON, "--tag", "v2.0", status=1).stderr

    project.write({"_m.cpp": plain_module() + returning(1)}).configure()
    assert (
        "the limit is"
        in release(project, *THIS_PYTHON, "--strict", "--size-limit", "2kB", status=1).stderr
    )
    arm = ("--python", "3.12", "--machine", "aarch64", "--strict")
    no_qemu = project.root.parent / "programs"
    no_qemu.mkdir()
    log = release(project, *arm, env={"PATH": no_qemu}, status=1).stderr
    assert "has not been imported: qemu-aarch64 is not installed" in log
    assert not (project.root / "dist").exists()


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A stand-in for PyPI that has only the stub, and the project's own index."""
    top = tmp_path_factory.mktemp("published")
    project = Project(top / "project").write(
        {"_m.cpp": plain_module() + returning(42), "noise.py": NOISE, "/LICENSE": "Terms"}
    )
    with serving(top / "pypi") as pypi, serving(top / "own") as own:
        project.configure(
            f'[tool.cuwheel.release]\nindex = "{own.url}/simple"\nsize-limit = "20kB"'
        )
        dist = project.root / "dist"
        release(project, *THIS_PYTHON, "--no-test", "--size-limit", "1MB")  # Its wheel must go.
        release(project, "--python", f"{THIS_PYTHON[1]},3.14t", "--strict")
        assert [file.name for file in dist.glob("*.*")] == ["pkg-1.0.tar.gz"]
        assert "give " in cuwheel("index", dist, "-o", top / "own/simple", status=1).stderr
        run(sys.executable, "-m", "twine", "check", dist / "pkg-1.0.tar.gz")
        cuwheel("index", dist / "pkg-1.0.tar.gz", packaging_wheel(top), "-o", top / "pypi")
        cuwheel(
            "index", dist / "for-index", "--files-url", f"{own.url}/files", "-o", top / "own/simple"
        )
        shutil.copytree(dist / "for-index", top / "own/files")
        yield pypi.url, top / "own/files"


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_plain_install_gets_the_wheel_through_the_stub(published, tmp_path, installer):
    need_module("uv")
    install(installer, published[0], tmp_path, "pkg")
    code = "import pkg._m; print(pkg._m.get())"
    assert run(sys.executable, "-c", code, cwd=tmp_path).stdout == "42\n"


def test_the_stub_takes_no_other_file_than_was_released(published, tmp_path):
    url, files = published
    (wheel,) = files.glob(f"*cp3{sys.version_info.minor}-cp3{sys.version_info.minor}-*.whl")
    good = wheel.read_bytes()
    try:
        wheel.write_bytes(good + b"\0")
        done = install("pip", url, tmp_path, "pkg", status=1)
    finally:
        wheel.write_bytes(good)
    assert "does not have the hash that it was released with" in done.stdout + done.stderr


def test_the_stub_tells_a_missing_file_from_a_missing_page(published, tmp_path):
    url, files = published
    moved = files.rename(files.with_name("moved"))
    try:
        done = install("pip", url, tmp_path, "pkg", status=1)
    finally:
        moved.rename(files)
    assert "the page lists it, but 127.0.0.1 does not serve it" in done.stdout + done.stderr
