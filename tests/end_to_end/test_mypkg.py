"""The whole job: build mypkg for both majors, merge, check, install and use it."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from support import environments
from support.environments import cuwheel_wheel, make_venv, without_toolkits
from support.needs import has_gpu
from support.projects import KERNEL, PYPROJECT, PYX, REPOSITORY, Built, run

ARCHS = "native" if has_gpu() else "75"

MATCHES_NUMPY = """
import mypkg, numpy as np
chance = np.random.default_rng(0)
for values in (
    chance.normal(size=3_000_001),
    chance.random((37, 1001), dtype=np.float32).T[::2],
    chance.integers(-50, 51, size=100_000),
    np.array([2.5]),
):
    exact = values.astype(np.float64)
    assert np.isclose(mypkg.total(values), exact.sum(), rtol=1e-12, atol=1e-8)
    assert mypkg.extremes(values) == (exact.min(), exact.max())
    for options in ({}, {"bins": 1}, {"bins": 1000, "range": (-1, 1)}):
        for ours, theirs in zip(mypkg.histogram(values, **options), np.histogram(exact, **options)):
            np.testing.assert_array_equal(ours, theirs)
assert mypkg.total([]) == 0 and not mypkg.histogram([])[0].any()
assert np.isnan(mypkg.extremes([1, np.nan, 2])).all()
assert mypkg.histogram([np.nan, 1, np.inf], 1, (0, 2))[0] == [1]
print(mypkg.cuda_runtime_version() // 1000)
"""


@pytest.fixture(scope="module")
def checkout(run_folder):
    return environments.checkout(run_folder)


@pytest.fixture(scope="module")
def merged(request, tmp_path_factory):
    """MYPKG_WHEEL names one that was built elsewhere, for a GPU machine that has no toolkits."""
    if given := os.environ.get("MYPKG_WHEEL"):
        return Path(shutil.copy(given, tmp_path_factory.mktemp("given")))
    checkout, *_ = map(request.getfixturevalue, ("checkout", "cuda12", "cuda13"))
    dist = tmp_path_factory.mktemp("dist")
    for major in (12, 13):
        settings = ["-C", f"cuda={major}", "-C", f"archs={ARCHS}"]
        run(
            sys.executable, "-m", "build", "-nw", *settings, "-o", dist / f"cu{major}", cwd=checkout
        )
    run(sys.executable, REPOSITORY / "ci/tools/merge_wheels.py", *dist.glob("*/*.whl"), "-o", dist)
    (wheel,) = dist.glob("*.whl")
    return wheel


@pytest.fixture(scope="module")
def installed(merged, tmp_path_factory):
    return make_venv(tmp_path_factory.mktemp("venv"), merged)


def test_gitignore_hides_no_source(checkout):
    def sources(root):
        return {path.relative_to(root) for path in root.glob("src/mypkg/_cpp/**/*.*")}

    assert sources(checkout) == sources(REPOSITORY) != set()


def test_the_top_level(merged):
    with zipfile.ZipFile(merged) as archive:
        top = {name.split("/")[1] for name in archive.namelist() if name.startswith("mypkg/")}
    assert top == {"__init__.py", "_version.py", "cu12", "cu13"}
    check = [sys.executable, REPOSITORY / "ci/tools/check_wheel_layout.py"]
    run(*check, merged)
    run(*check, *merged.parent.glob("cu12/*.whl"), status=1)


@pytest.mark.parametrize("major", [12, 13])
def test_each_major_reports_its_own_runtime(installed, major):
    code = "import mypkg; print(mypkg.cuda_runtime_version())"
    assert int(run(installed, "-c", code, env={"MYPKG_CUDA_MAJOR": major}).stdout) // 1000 == major


@pytest.mark.parametrize("call", ["total([1])", "extremes([1])", "histogram([1], 2, (0, 1))"])
def test_with_no_gpu_a_call_names_the_cause(installed, call):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    log = run(installed, "-c", f"import mypkg; mypkg.{call}", env=hidden, status=1).stderr
    cause = "no CUDA-capable device" if has_gpu() else "no NVIDIA driver is installed"
    assert f"RuntimeError: mypkg cannot use the GPU: {cause}" in log


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("total([1j])", "TypeError"),
        ("extremes([])", "ValueError: an empty array"),
        ("histogram([1], 0)", "ValueError: bins"),
        ("histogram([1], 2, (1, 0))", "ValueError: the range"),
    ],
)
def test_bad_arguments(installed, call, error):
    assert error in run(installed, "-c", f"import mypkg; mypkg.{call}", status=1).stderr


@pytest.mark.gpu
@pytest.mark.parametrize("major", ["12", "13"])
def test_the_routines_match_numpy(merged, major):
    choose = f"import os; os.environ['MYPKG_CUDA_MAJOR'] = '{major}'"
    assert Built(merged, "").output(choose + MATCHES_NUMPY) == major


@pytest.mark.slow
def test_the_sdist_builds_alone_and_a_second_isolated_build_runs_no_step(
    checkout, tmp_path, cuda13
):
    build = [
        sys.executable,
        "-m",
        "build",
        "--installer=uv",
        "-C",
        "cuda=13",
        "-C",
        f"archs={ARCHS}",
    ]
    run(*build, "-o", tmp_path / "first", cwd=checkout)
    second = run(*build, "-o", tmp_path / "second", cwd=checkout)
    assert "cuwheel: 0 steps run" in second.stdout + second.stderr
    assert len({wheel.read_bytes() for wheel in tmp_path.glob("*/*.whl")}) == 1
    assert run("git", "status", "--porcelain", "--ignored", "src", cwd=checkout).stdout == ""


@pytest.mark.slow
def test_pip_installs_the_git_url_with_only_python_and_gcc(checkout, tmp_path):
    python = make_venv(tmp_path / "venv", "pip")
    env = without_toolkits(tmp_path / "bare") | {"CUWHEEL_ARCHS": "75"}
    run(python, "-m", "pip", "install", f"git+{checkout.as_uri()}", env=env)
    assert run(python, "-c", "import mypkg; print(mypkg.cuda_runtime_version())").stdout[:2] == "13"


@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.slow
def test_another_project_builds_in_isolation(project, checkout, run_folder, cuda12, origin):
    urls = {
        "wheel": cuwheel_wheel(run_folder).as_uri(),
        "git": f"git+{checkout.as_uri()}#subdirectory=backend",
    }
    pyproject = PYPROJECT.format(name="pkg").replace("[]", f'["cuwheel @ {urls[origin]}"]')
    project.write({"/pyproject.toml": pyproject, "_m.pyx": PYX, "_cpp/m.cu": KERNEL})
    settings = ["-C", "cuda=12", "-C", "archs=75"]
    run(sys.executable, "-m", "build", "--installer=uv", *settings, cwd=project.root)
    assert Built(next(project.root.glob("dist/*.whl")), "").value() == 12

    python = make_venv(project.root.parent / "venv", "pip")
    run(python, "-m", "pip", "install", *settings, "-e", project.root)
    assert run(python, "-c", "import pkg._m; print(pkg._m.get())", cwd="/").stdout == "12\n"
