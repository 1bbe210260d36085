"""Follow the README and the pages around the guides, and check what holds for every page."""

import json
import os
import re
import runpy
import shlex
import sys
import sysconfig
from types import SimpleNamespace

import pytest

from support.environments import checkout, make_venv
from support.manual import BLOCK, blocks, follow
from support.projects import REPOSITORY, run

PAGES = [
    *(REPOSITORY / name for name in ("README.md", "CHANGELOG.md", "backend/README.md")),
    *sorted(REPOSITORY.glob("docs/**/*.md")),
]
# What may stand before a requirement: the start of a list in TOML, or an installer's command.
IN_A_LIST = r"""(?:requires|dependencies) *= *\[(?:\s*"[^"]*",)*\s*["']"""
INSTALLER = r"""(?:(?:pip3?|pipx|uv tool) install|uv add|uvx|pipx run)(?: [^`\n&|;#]*?)? ["']?"""
FROM_AN_INDEX = re.compile(
    rf"(?:{IN_A_LIST}|{INSTALLER})cuwheel(?![\w./-]|(?:\[[\w, -]*\])? *@)",
)


def page_name(page):
    return str(page.relative_to(REPOSITORY))


@pytest.fixture
def empty_folder(tmp_path, cuda12, cuda13):
    """Where a reader starts, with what ``follow`` needs of a project."""
    root = tmp_path / "home"
    root.mkdir()
    return SimpleNamespace(root=root, env={"CUWHEEL_ARCHS": "75", "PATH": os.environ["PATH"]})


@pytest.mark.slow
def test_from_the_readme_to_a_merged_wheel(empty_folder, fast, run_folder, tmp_path):
    python, clone = make_venv(tmp_path / "venv", "pip"), str(checkout(run_folder))
    start, plain_build = blocks("README.md", "sh")
    assert " passed" in follow(start.replace("/path/to/cuwheel", clone), empty_folder, python)
    (merged,) = empty_folder.root.glob("fast/dist/*.whl")
    run(python.with_name("cuwheel"), "check", merged)

    readme = (REPOSITORY / "README.md").read_text()
    named = {name: text for name, _, text in BLOCK.findall(readme)}
    fast.write({"/pyproject.toml": named["pyproject.toml"].replace("/path/to/cuwheel", clone)})
    follow(plain_build, fast, python)
    assert sorted(file.suffix for file in fast.root.glob("dist/*")) == [".gz", ".whl"]


@pytest.mark.slow
def test_the_editable_install_of_a_new_project(fast, tmp_path):
    (script,) = blocks("docs/guides/new-project.md", "sh")
    assert "function scale" in follow(script, fast, make_venv(tmp_path / "venv", "pip"))


@pytest.mark.slow
def test_the_tutorial_ends_with_a_wheel_for_both_majors(empty_folder, run_folder):
    lines = ["exec 2>&1"]
    for _, language, text in BLOCK.findall((REPOSITORY / "docs/tutorial.md").read_text()):
        if language == "cython":
            lines.append(f"echo {shlex.quote(text)} >> src/fast/_scale.pyx")
        elif language == "console":
            lines += re.findall(r"^\$ (.*)", text, re.M)
    script = "\n".join(lines).replace("/path/to/cuwheel", str(checkout(run_folder)))
    script = script.replace("--python 3.11", f"--python {sysconfig.get_python_version()}")
    printed = follow(script, empty_folder)
    shown = "".join(blocks("docs/tutorial.md", "console"))
    for pattern in (
        r"^[12] passed",
        r"^cuwheel: rebuilding fast, since src/fast/_scale.pyx changed$",
        r"not ready for PyPI: the build requirement cuwheel has a file: URL",
        r"manylinux_2_28_\w+.whl .* 80,90\+PTX +2.28 +525 +imports, test-command$",
        r"^1[23] because .*\n(?:\$ .*\n)?12$",
    ):
        assert re.search(pattern, printed, re.M), printed
        assert re.search(pattern, shown, re.M), pattern


@pytest.mark.slow
def test_a_packager_builds_with_no_index_and_no_cache(fast, tmp_path):
    (script,) = blocks("docs/guides/packagers.md", "sh")
    cache = tmp_path / "cache"
    fast.env |= {"CUWHEEL_ARCHS": None, "CUWHEEL_CACHE_DIR": cache, "PIP_NO_INDEX": "1"}
    follow(script, fast)
    (wheel,) = fast.root.glob("dist/*.whl")
    run(sys.executable, "-m", "zipfile", "-e", wheel, tmp_path / "site")
    record = (tmp_path / "site/fast-1.0.dist-info/cuwheel.json").read_text()
    (build,) = json.loads(record)["builds"]
    assert build["archs"] == ["sm_80", "sm_90", "compute_90"]
    assert build["shared_libraries"] == ["cudart"]
    assert not cache.exists()


def test_the_reference_of_the_commands_is_the_parsers():
    """`make docs` rewrites it."""
    page = runpy.run_path(REPOSITORY / "docs/generate.py")["commands_page"]()
    assert (REPOSITORY / "docs/reference/commands.md").read_text() == page


@pytest.mark.parametrize(
    "words",
    [
        "this machine's driver supports CUDA",
        "but the one installed is",
        "must use one CUDA major, but",
        "and rebuilding it failed",
        "toolkit was found",
        "use a newer toolkit, or add",
        "cannot build for",
        "nothing defines",
        "it was killed, most often for want of memory; lower `jobs`, as in -C jobs=1",
        "was asked for, but",
        "and the limit is",
        "has a file: URL, which only",
        "a binary in it needs the libraries of manylinux_2_",
    ],
)
def test_troubleshooting_quotes_real_messages(words):
    assert words in "".join(blocks("docs/troubleshooting.md", "text"))
    assert any(words in file.read_text() for file in REPOSITORY.glob("backend/src/**/*.py"))


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_no_example_asks_an_index_for_cuwheel(page):
    """It is not on PyPI, so whatever has that name there is a stranger's."""
    assert FROM_AN_INDEX.findall(page.read_text()) == []


@pytest.mark.parametrize(
    ("example", "asks"),
    [
        ('requires = ["cuwheel"]', True),
        ('requires = [\n  "numpy>=2",\n  "cuwheel>=0.2",\n]', True),
        ('dependencies = ["cuwheel[kernels]"]', True),
        ('pip install build "cuwheel[release]"', True),
        ("uv add cuwheel", True),
        ("uvx cuwheel release", True),
        ("pipx run cuwheel release", True),
        ('requires = ["cuwheel @ git+https://example.org/cuwheel"]', False),
        ('pip install "cuwheel[release] @ file:///cuwheel/backend"', False),
        ('pip install "/path/to/cuwheel/backend[release]" && cuwheel init', False),
        ("uv run cuwheel plan", False),
    ],
)
def test_which_examples_ask_an_index(example, asks):
    assert bool(FROM_AN_INDEX.search(example)) == asks


def test_speed_gives_the_command_of_every_benchmark():
    commands = (
        "".join(blocks("docs/reference/speed.md", "sh")) + (REPOSITORY / "Makefile").read_text()
    )
    scripts = REPOSITORY.glob("benchmarks/*.py")
    runnable = {each.name for each in scripts if '"__main__"' in each.read_text()}
    assert set(re.findall(r"python benchmarks/(\S+)", commands)) == runnable


@pytest.mark.parametrize("page", PAGES, ids=page_name)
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
