"""Follow the pages on building as a reader would. The other pages' tests lie with their topics."""

import json
import os
import re
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from support.environments import checkout, make_venv, pypi_packages
from support.needs import need_module
from support.projects import REPOSITORY, Project, run

BLOCK = re.compile(r"(?:^`(\S+)`:\n\n)?^```(\w+)\n(.*?)^```$", re.M | re.S)
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def blocks(page, language):
    found = BLOCK.findall((REPOSITORY / page).read_text())
    return [text for name, each, text in found if each == language and not name]


def follow(script, project, python=sys.executable):
    path = f"{Path(python).parent}:{project.env['PATH']}"
    return run("bash", "-ec", script, cwd=project.root, env=project.env | {"PATH": path}).stdout


@pytest.fixture
def fast(tmp_path, run_folder, cuda12, cuda13):
    """The project that the README and Getting started describe."""
    project = Project(tmp_path / "fast", "fast", "src/fast")
    for page in ("README.md", "docs/getting-started.md"):
        for name, _, text in BLOCK.findall((REPOSITORY / page).read_text()):
            if name:
                text = text.replace("/path/to/cuwheel", str(checkout(run_folder)))
                project.write({f"/{name}": text})
    project.env = {"CUWHEEL_ARCHS": "75", "PATH": os.environ["PATH"]}
    return project


def add_to_pyproject(project, text):
    with (project.root / "pyproject.toml").open("a") as pyproject:
        pyproject.write(f"\n{text}")


@pytest.mark.slow
def test_from_the_readme_to_a_merged_wheel_and_an_editable_install(fast, run_folder, tmp_path):
    python = make_venv(tmp_path / "venv", "pip")
    (script,) = blocks("README.md", "sh")
    follow(script.replace("/path/to/cuwheel", str(checkout(run_folder))), fast, python)
    (merged,) = fast.root.glob("dist/*.whl")
    run(python.with_name("cuwheel"), "check", merged)
    (script,) = blocks("docs/getting-started.md", "sh")
    assert "function scale" in follow(script, fast, python)


@pytest.mark.slow
def test_moving_from_setup_py(fast):
    shutil.move(fast.package / "_cpp", fast.root / "csrc")
    add_to_pyproject(fast, *blocks("docs/getting-started.md", "toml"))
    assert fast.build().output("import fast; print(fast.scale.__name__)") == "scale"


@pytest.mark.slow
def test_sources(fast):
    (example,) = blocks("docs/sources.md", "python")
    assert f"# {run(sys.executable, '-c', example, cwd=fast.root).stdout}" in example
    assert fast.build(cuda="12").record == json.loads(*blocks("docs/sources.md", "json"))


def test_settings(fast):
    add_to_pyproject(fast, *blocks("docs/settings.md", "toml"))
    del fast.env["CUWHEEL_ARCHS"]
    assert [fast.plan("-C", f"cuda={major}")["archs"][0] for major in (12, 13)] == [
        "sm_70",
        "sm_80",
    ]


def test_toolkits(fast):
    doctor, for_own_gpus = blocks("docs/toolkits.md", "sh")
    assert "trial kernel compiled" in follow(doctor, fast)
    fast.env["CUWHEEL_ARCHS"] = "75,80,90"
    assert "sm_80\n" in follow(for_own_gpus.replace("pip install", "cuwheel plan"), fast)


@pytest.mark.slow
def test_linking(fast, run_folder, cuda12):
    add_to_pyproject(fast, *blocks("docs/linking.md", "toml"))
    site = pypi_packages(
        run_folder, "pypi-nvrtc-12", f"cuda-toolkit[nvrtc,cudart]=={cuda12.release}.*"
    )
    record = fast.build({"PYTHONPATH": site}, cuda="12").record
    assert record["builds"][0]["shared_libraries"] == ["cudart", "nvrtc"]


def test_cache(fast, tmp_path):
    fast.env["CUWHEEL_CACHE_DIR"] = tmp_path / "cache"
    assert "4 of 4 steps would run" in follow(*blocks("docs/cache.md", "sh"), fast)


@pytest.mark.slow
def test_publishing(fast):
    need_module("auditwheel")
    need_module("twine")
    assert follow(*blocks("docs/publishing.md", "sh"), fast).count("PASSED") == 2
    (merged,) = fast.root.glob("dist/*.whl")
    assert "manylinux" in merged.name


def test_ci():
    workflow = (REPOSITORY / ".github/workflows/ci.yml").read_text()
    assert textwrap.indent(*blocks("docs/ci.md", "yaml"), " " * 6) in workflow


def test_speed_gives_the_command_of_every_benchmark():
    commands = "".join(blocks("docs/speed.md", "sh")) + (REPOSITORY / "Makefile").read_text()
    scripts = REPOSITORY.glob("benchmarks/*.py")
    runnable = {each.name for each in scripts if '"__main__"' in each.read_text()}
    assert set(re.findall(r"python benchmarks/(\S+)", commands)) == runnable


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken, prose = [], re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", prose):
        path = page.parent / target if target else page
        headings = re.findall(r"^#+ (.+)", path.read_text(), re.M) if path.exists() else None
        anchors = [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings or ()
        ]
        if headings is None or (anchor and anchor not in anchors):
            broken.append(f"{target}#{anchor}")
    assert broken == []


def test_the_files_that_the_developers_page_names_exist():
    page = (REPOSITORY / "docs/development.md").read_text()
    names = re.findall(r"`([\w/]+(?:\.py|\.c|/))`", page)
    library = REPOSITORY / "backend/src/cuwheel"
    places = [REPOSITORY, REPOSITORY / "tests/engine", library, *library.glob("*/")]
    assert len(names) > 50
    for name in set(names) - {"setup.py", "dist/"}:
        assert any((place / name).exists() for place in places), name
