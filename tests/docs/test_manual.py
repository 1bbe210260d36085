"""Follow the pages on building as a reader would. The other pages' tests lie with their topics."""

import re

import pytest

from support.environments import checkout, make_venv
from support.manual import blocks, follow
from support.projects import REPOSITORY, run

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md"))]


@pytest.mark.slow
def test_from_the_readme_to_a_merged_wheel_and_an_editable_install(fast, run_folder, tmp_path):
    python = make_venv(tmp_path / "venv", "pip")
    (script,) = blocks("README.md", "sh")
    follow(script.replace("/path/to/cuwheel", str(checkout(run_folder))), fast, python)
    (merged,) = fast.root.glob("dist/*.whl")
    run(python.with_name("cuwheel"), "check", merged)
    (script,) = blocks("docs/guides/new-project.md", "sh")
    assert "function scale" in follow(script, fast, python)


def test_speed_gives_the_command_of_every_benchmark():
    commands = (
        "".join(blocks("docs/reference/speed.md", "sh")) + (REPOSITORY / "Makefile").read_text()
    )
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
