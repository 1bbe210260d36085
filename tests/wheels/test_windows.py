"""The merge, the check and the selector on Python for Windows, under Wine."""

import json
import zipfile

import pytest

from support.wine import windows_path, windows_python
from wheels.factory import ROOT, basic, download, install, make_inputs, make_wheel, merge

pytestmark = pytest.mark.slow

WINDOWS = "cp312-cp312-win_amd64"


def with_everything(major):
    return basic(major) | {
        "demo/py.typed": "",
        "demo/grüße 中.txt": "text\r\n" * 999,
        "demo.libs/fft.dll": str(major),
        "_top.cp312-win_amd64.pyd": str(major),
        "{info}/licenses/NOTICE": f"with CUDA {major}",
    }


def test_the_command_and_the_scripts_give_the_same_bytes_as_on_linux(tmp_path):
    headers = lambda major: [f"Requires-Dist: rmm-cu{major}"]  # noqa: E731
    inputs = make_inputs(tmp_path, with_everything, tag=WINDOWS, headers=headers)
    expected = merge(tmp_path, *inputs)
    for folder, merging, checking in (
        ("a b", ["-m", "cuwheel", "merge"], ["-m", "cuwheel", "check"]),
        ("中", [ROOT / "ci/tools/merge_wheels.py"], [ROOT / "ci/tools/check_wheel_layout.py"]),
    ):
        # As for any pipe on a machine that is set up for English.
        options = {"cwd": tmp_path, "PYTHONIOENCODING": "cp1252"}
        windows_python(*merging, r"12=in12\*.whl", "13=in13/*.whl", "-o", folder, **options)
        (merged,) = (tmp_path / folder).iterdir()
        assert merged.name == expected.name
        assert merged.read_bytes() == expected.read_bytes()
        checked = windows_python(*checking, rf"{folder}\*.whl", **options)
        assert "ok, with builds for CUDA 12 and 13" in checked.stdout


def test_faults_are_reported(tmp_path):
    plain = make_wheel(tmp_path, basic(12))
    result = windows_python("-m", "cuwheel", "check", "--json", plain, cwd=tmp_path, check=False)
    assert result.returncode == 1
    assert json.loads(result.stdout)["wheel"] == windows_path(plain)
    inputs = make_inputs(tmp_path, lambda major: basic(major) | {"a.txt": str(major)})
    result = windows_python("-m", "cuwheel", "merge", *inputs, cwd=tmp_path, check=False)
    assert "a.txt differs between CUDA 12 and CUDA 13" in result.stderr


def test_the_selector_loads_a_package_and_a_top_level_module(tmp_path):
    wheel = download("ujson==5.11.0", tmp_path, "--platform=win_amd64", "--python-version=3.12")
    name = "ujson.cp312-win_amd64.pyd"
    with zipfile.ZipFile(wheel) as archive:
        module = {name: archive.read(name)}
    inputs = make_inputs(tmp_path, lambda major: basic(major) | module, tag=WINDOWS)
    site = install(merge(tmp_path, *inputs), tmp_path)
    code = "import ujson, demo.core; print(ujson.dumps([demo.BUILT_FOR]), demo.__cuda_reason__)\n"
    code += "print(ujson.__file__)"
    for override, major, reason in (("12", 12, "DEMO_CUDA_MAJOR is 12"), ("", 13, "no CUDA dri")):
        result = windows_python("-c", code, cwd=tmp_path, path=[site], DEMO_CUDA_MAJOR=override)
        choice, file = result.stdout.splitlines()
        assert choice.startswith(f"[{major}] {reason}")
        assert file == windows_path(site / f"demo/cu{major}" / name)
