"""``cuwheel check`` and the two scripts in ci/tools."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import packaging
import pytest

from wheels.factory import ROOT, cuwheel, download, make_inputs, make_wheel, merge, run

CLEAN = {"demo/__init__.py": "", "demo/_version.py": ""} | {
    f"demo/cu{major}/{name}": "" for major in (12, 13) for name in ("__init__.py", "_x.so")
}


def report(wheel, *arguments):
    result = cuwheel("check", wheel, "--json", *arguments)
    parsed = json.loads(result.out)
    assert result.code == (0 if parsed["ok"] else 1)
    assert cuwheel("check", wheel, *arguments).code == result.code
    return parsed


def test_a_clean_wheel(tmp_path):
    wheel = make_wheel(tmp_path, CLEAN)
    assert report(wheel) == {
        "wheel": str(wheel),
        "ok": True,
        "majors": [12, 13],
        "packages": ["demo"],
        "builds": [{"path": f"demo/cu{major}/", "size": 0, "files": 2} for major in (12, 13)],
        "stray": [],
        "missing": [],
        "record": [],
        "other_major": [],
    }


def test_stray_entries_are_listed_with_their_sizes(tmp_path):
    stray = {"demo/_cpp/a.h": "x" * 2048, "demo/_cpp/b/c.h": "x", "demo/old.so": "xyz"}
    wheel = make_wheel(tmp_path, CLEAN | stray)
    assert report(wheel)["stray"] == [
        {"path": "demo/_cpp/", "size": 2049, "files": 2},
        {"path": "demo/old.so", "size": 3, "files": 1},
    ]
    assert "2.0 KiB  demo/_cpp/ (2 files)" in cuwheel("check", wheel).out
    assert not report(wheel, "--allow=_cpp")["ok"]
    assert report(wheel, "--allow=_cpp/", "--allow=*.so")["ok"]
    assert report(wheel, "--allow=demo/_cpp", "--allow=old.so")["ok"]


@pytest.mark.parametrize(
    ("removed", "missing"),
    [
        (["_version.py"], ["demo/_version.py"]),
        (["__init__.py"], ["demo/__init__.py"]),
        (["cu12/__init__.py"], ["demo/cu12/__init__.py"]),
        (["cu13/__init__.py", "cu13/_x.so"], ["demo/cu13/"]),
        (["cu13/_x.so"], ["compiled code in demo/cu13/"]),
        (["cu12/_x.so", "cu13/_x.so"], [f"compiled code in demo/cu{x}/" for x in (12, 13)]),
    ],
)
def test_what_is_missing(tmp_path, removed, missing):
    wheel = make_wheel(tmp_path, CLEAN | {f"demo/{name}": None for name in removed})
    assert report(wheel)["missing"] == missing


def test_a_plain_wheel_and_an_empty_one_fail(tmp_path):
    plain = report(make_inputs(tmp_path)[0][3:])
    assert plain["missing"] == ["demo/_version.py", "demo/cu12/", "demo/cu13/"]
    assert not report(make_wheel(tmp_path, {}))["ok"]


def test_other_majors_must_be_asked_for(tmp_path):
    wheel = make_wheel(tmp_path, CLEAN | {"demo/cu14/__init__.py": "", "demo/cu14/_x.so": ""})
    assert [entry["path"] for entry in report(wheel)["stray"]] == ["demo/cu14/"]
    assert report(wheel, "--cuda", "14, cu12,13.1")["ok"]
    assert "not a list such as" in cuwheel("check", wheel, "--cuda=twelve").err


def test_a_wrong_record(tmp_path):
    wheel = make_wheel(tmp_path, CLEAN)
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("demo/cu12/late.py", "")
    assert report(wheel)["record"] == ["demo/cu12/late.py is not in RECORD"]


def test_a_broken_wheel_does_not_hide_the_next(tmp_path):
    (tmp_path / "broken.whl").write_text("<html>")
    wheels = [tmp_path / "broken.whl", make_wheel(tmp_path, CLEAN)]
    assert "no zip file" in report(wheels[0])["error"]
    result = cuwheel("check", *wheels)
    assert result.code == 1
    assert result.out.count(": ok") == 1


def test_cuda_core_1_2_has_dead_files(tmp_path):
    found = report(download("cuda-core==1.2.0", tmp_path))
    names = [entry["path"].removeprefix("cuda/core/").partition(".")[0] for entry in found["stray"]]
    assert names == ["_cpp/", "_include/", *["_resource_handles"] * 3]
    assert found["missing"] == found["record"] == []


def test_cuda_core_1_3_needs_one_exception(tmp_path):
    wheel = download("cuda-core==1.3.1", tmp_path)
    assert not report(wheel)["ok"]
    assert report(wheel, "--allow", "_bindings_floor.py")["ok"]


def test_the_scripts_need_only_packaging_and_run_from_anywhere(tmp_path):
    shutil.copytree(Path(packaging.__file__).parent, tmp_path / "only/packaging")

    def script(name, *arguments):
        command = [sys.executable, "-S", ROOT / "ci/tools" / name, *arguments]
        return run(*command, cwd=tmp_path, check=False, PYTHONPATH=tmp_path / "only")

    merged = script("merge_wheels.py", *make_inputs(tmp_path), "-o", "dist").stdout.strip()
    assert script("check_wheel_layout.py", merged).returncode == 0
    three = merge(tmp_path, *make_inputs(tmp_path, majors=(12, 13, 14)))
    result = script("check_wheel_layout.py", three)
    assert result.returncode == 1
    assert "demo/cu14/" in result.stdout
