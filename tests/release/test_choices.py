"""What a release decides, says and delivers, apart from all that it downloads and compiles."""

import os
import runpy
import tomllib
from pathlib import Path

import pytest

from cuwheel._project.layout import ProjectLayout
from cuwheel._release.matrix import choose_pythons, choose_variants
from cuwheel._release.output_folder import deliver
from cuwheel._settings.model import BuildOptions
from cuwheel._settings.release_table import RELEASE_KEYS, release_settings
from cuwheel._setuptools.handover import hand_over, take_over
from cuwheel._toolchain.downloads import kept_download
from cuwheel.errors import ProjectError
from support.projects import REPOSITORY
from wheels.factory import cuwheel


def settings(table=None, **options):
    return release_settings({"tool": {"cuwheel": {"release": table or {}}}}, options)


def wheels(requires_python, limited_api=None, **options):
    pythons = choose_pythons(settings(**options).python, requires_python)
    return [str(each) for each in choose_variants(pythons, ["x86_64"], limited_api)]


@pytest.mark.parametrize(
    "written", ["3.12,3.14t", "3.12 3.14T", "cp312;cp314t", [3.12, "3.14t", "3.12"], "3.12,3.14t,"]
)
def test_pythons_as_people_write_them(written):
    assert list(map(str, settings({"python": written}).python)) == ["3.12", "3.14t"]


def test_an_option_takes_the_place_of_the_tables_value():
    chosen = settings({"machine": ["AMD64", "arm64"], "cuda": [13, 12.9]}, machine="x86-64")
    assert chosen.machine == ("x86_64",)
    assert list(map(str, chosen.cuda)) == ["12.9", "13"]


@pytest.mark.parametrize(
    ("arguments", "table", "message"),
    [
        (["--python", "3.10"], "", "--python: '3.10' is not valid"),
        (["--machine", "riscv64"], "", "or x86_64,aarch64"),
        ([], "test-command = 'true && false'", "no shell runs it"),
        ([], 'test-command = "true\\nfalse"', "no shell runs it"),
        ([], "test-command = 'FAST=1 pytest'", "no shell runs it"),
        ([], "test-command = ['true', '&&', 'false']", "no shell runs it"),
        (["--cuda", "12.8,12.9"], "", "each CUDA major once"),
        (["--manylinux", "2014"], "", '"2_28"'),
        (["-C", "cuda=12"], "", "use --cuda"),
        (["-o", "pyproject.toml"], "", "pyproject.toml is a file"),
        ([], "pythons = ['3.12']", "did you mean python?"),
    ],
)
def test_bad_options_are_refused_before_any_download(
    project, tmp_path, monkeypatch, arguments, table, message
):
    project.configure(f"[tool.cuwheel.release]\n{table}")
    monkeypatch.setenv("CUWHEEL_TOOLKITS_DIR", str(tmp_path / "tools"))
    monkeypatch.chdir(project.root)
    done = cuwheel("release", *arguments)
    assert done.code == 1
    assert message in done.err
    assert not (tmp_path / "tools").exists()


def test_the_manual_has_every_key_and_a_valid_example():
    table = runpy.run_path(REPOSITORY / "docs/generate.py")["short_table"](RELEASE_KEYS)
    page = (REPOSITORY / "docs/reference/release.md").read_text()
    assert table in page
    example = tomllib.loads(page.partition("```toml")[2].partition("```")[0])
    assert release_settings(example, {}).test_command == ("pytest", "{project}/tests")


def test_the_default_is_each_stable_python_that_the_project_allows():
    assert wheels(">=3.12.4,!=3.13.*,<3.15") == ["cp312-x86_64", "cp314-x86_64"]
    with pytest.raises(ProjectError, match=r"leaves out Python 3\.11"):
        wheels(">=3.12", python="3.11,3.12")


def test_one_abi3_wheel_serves_the_pythons_that_can_load_it():
    assert wheels("", (3, 11)) == ["cp311-x86_64"]
    asked = "3.11,3.12,3.14,3.14t"
    assert wheels("", (3, 12), python=asked) == ["cp311-x86_64", "cp312-x86_64", "cp314t-x86_64"]


def touch(folder, *names):
    folder.mkdir(exist_ok=True)
    for name in names:
        (folder / name).write_text(folder.name)
    return [folder / name for name in names]


def test_delivery_sets_aside_what_an_upload_must_not_take(tmp_path):
    new = ["pkg-2.tar.gz", "pkg-2-cp312-cp312-manylinux_2_28_x86_64.whl"]
    outdated = ["pkg-1.tar.gz", "pkg-2-cp312-cp312-linux_x86_64.whl"]
    others = ["other-1.tar.gz", "pkg-2-cp312-cp312-manylinux_2_28_aarch64.whl"]
    touch(dist := tmp_path / "dist", *outdated, *others)
    deliver(touch(tmp_path / "new", *new), dist)
    assert set(os.listdir(dist)) == {*new, *others, "previous"}
    assert set(os.listdir(dist / "previous")) == set(outdated)


@pytest.mark.parametrize(
    ("new", "replaced"),
    [
        ("manylinux_2_28_x86_64", {"linux_x86_64", "manylinux2014_x86_64.manylinux_2_17_x86_64"}),
        ("win_amd64", set()),
        ("linux_ppc64le", set()),
        ("macosx_14_0_arm64", {"macosx_11_0_arm64"}),
        ("musllinux_1_1_x86_64", {"musllinux_1_2_x86_64"}),
    ],
)
def test_a_wheel_replaces_only_those_of_its_system_and_machine(tmp_path, new, replaced):
    platforms = [
        "linux_x86_64",
        "manylinux2014_x86_64.manylinux_2_17_x86_64",
        "manylinux_2_28_s390x",
        "musllinux_1_2_x86_64",
        "macosx_10_9_x86_64",
        "macosx_11_0_arm64",
        "win_arm64",
    ]
    touch(tmp_path / "dist", *(f"pkg-2-cp312-cp312-{each}.whl" for each in platforms))
    deliver(touch(tmp_path / "new", f"pkg-2-cp312-cp312-{new}.whl"), tmp_path / "dist")
    moved = {file.stem.rpartition("-")[2] for file in tmp_path.glob("dist/previous/*")}
    assert moved == replaced


def test_delivery_loses_no_file_and_names_those_of_another_run(tmp_path, capfd):
    name, other = "pkg-2.tar.gz", "pkg-2-cp312-cp312-manylinux_2_28_aarch64.whl"
    touch(dist := tmp_path / "dist", name, other)
    for folder in ("second", "third", "third"):
        deliver(touch(tmp_path / folder, name), dist)
    kept = {str(file.parent.relative_to(dist)): file.read_text() for file in dist.rglob(name)}
    assert kept == {".": "third", "previous": "dist", "previous/2": "second"}
    assert f"{other} is not from this run" in capfd.readouterr().err


def test_a_delivery_that_fails_changes_nothing(tmp_path):
    (earlier,) = touch(tmp_path / "dist", "pkg-2.tar.gz")
    files = [*touch(tmp_path / "new", earlier.name), tmp_path / "pkg-2-py3-none-any.whl"]
    with pytest.raises(FileNotFoundError):
        deliver(files, earlier.parent)
    assert os.listdir(earlier.parent) == [earlier.name]
    assert earlier.read_text() == "dist"


def test_half_a_download_is_never_used_or_listed(tmp_path, monkeypatch):
    monkeypatch.setenv("CUWHEEL_TOOLKITS_DIR", str(tmp_path))
    touch(tmp_path / "tool", "left by a killed run")
    assert "No toolkit" in cuwheel("toolkit", "list").out
    folder = kept_download("tool", "A tool", lambda folder: touch(folder, "whole"))
    assert set(os.listdir(folder)) == {"whole", "cuwheel-download.json"}
    assert kept_download("tool", "A tool", pytest.fail) == folder
    assert cuwheel("toolkit", "list").out == f"A tool: {folder}\n"


def test_a_layout_arrives_as_the_hook_has_handed_it_over(tmp_path):
    layout = ProjectLayout(
        packages={"pkg": Path("src/größer \udcff")},
        table={"packages": {"find": {"where": ["src"]}}},
        package_data={"": ["*.bin"]},
        excluded_data={"pkg": ["private.bin"]},
        data_files={Path("share/a.txt")},
        extensions={"pkg._theirs"},
        built_elsewhere={Path("theirs.cpp")},
        their_options=BuildOptions(
            include_dirs=("inc",), library_dirs=("lib",), libraries=("z",), link_flags=("a.o",)
        ),
        top_level=Path("src"),
    )
    hand_over(layout, tmp_path / "facts.json")
    assert take_over(tmp_path / "facts.json").layout == layout
