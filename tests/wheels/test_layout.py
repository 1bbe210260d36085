"""Where the files of a merge go."""

import os
import pty
import subprocess
import sys
import zipfile

import pytest

from support.needs import need_module
from wheels.factory import (
    EXTENSION,
    Executable,
    basic,
    contents,
    cuwheel,
    extension,
    headers_of,
    install,
    make_inputs,
    merge,
    python,
    refusal,
    run,
)

INFO = "demo-1.0.dist-info"


def test_the_top_level_and_the_generated_version_file(tmp_path):
    files = contents(merge(tmp_path, *make_inputs(tmp_path)))
    assert list(files) == [
        "_demo_pyinstaller/__init__.py",
        "_demo_pyinstaller/pre_safe_import_module/hook-demo.py",
        "demo/__init__.py",
        "demo/_version.py",
        *(f"demo/cu{major}/{name}.py" for major in (12, 13) for name in ("__init__", "core")),
        *(f"{INFO}/{name}" for name in ("METADATA", "WHEEL", "cuwheel.json")),
        f"{INFO}/entry_points.txt",
        f"{INFO}/RECORD",
    ]
    assert files["demo/_version.py"] == b'__version__ = "1.0"\n'


@pytest.mark.parametrize(
    ("text", "expected"), [("v = 1", b"v = 1"), ("v = '1.0+cu{}'", b'__version__ = "1.0"\n')]
)
def test_the_builds_own_version_file_is_used_if_they_agree(tmp_path, text, expected):
    inputs = make_inputs(tmp_path, lambda x: basic(x) | {"demo/_version.py": text.format(x)})
    assert contents(merge(tmp_path, *inputs))["demo/_version.py"] == expected


def test_members_are_copied_without_being_compressed_again(tmp_path):
    files = lambda major: basic(major) | {"demo/text": "a" * 9999}  # noqa: E731
    inputs = make_inputs(tmp_path, files, method={12: zipfile.ZIP_STORED, 13: 8}.get)
    with zipfile.ZipFile(merge(tmp_path, *inputs)) as archive:
        assert archive.getinfo("demo/cu12/text").compress_size == 9999
        assert archive.getinfo("demo/cu13/text").compress_size < 99
        assert archive.getinfo("demo/cu13/text").date_time == (2024, 5, 6, 7, 8, 10)


def in_namespace(init=None):
    return lambda major: {"acme/__init__.py": init, "acme/gpu/__init__.py": f"BUILT_FOR = {major}"}


@pytest.mark.parametrize(
    "init", [None, "__path__ = __import__('pkgutil').extend_path(__path__, __name__)"]
)
def test_a_namespace_stays_open_to_others(tmp_path, init):
    merged = merge(tmp_path, *make_inputs(tmp_path, in_namespace(init), name="acme-gpu"))
    assert contents(merged).get("acme/__init__.py") == (init and init.encode())
    assert cuwheel("check", merged).code == 0
    (tmp_path / "elsewhere/acme").mkdir(parents=True)
    (tmp_path / "elsewhere/acme/cpu.py").touch()
    path = f"{install(merged, tmp_path)}:{tmp_path / 'elsewhere'}"
    code = "import acme.cpu, acme.gpu; print(acme.gpu.BUILT_FOR)"
    assert python(path, code, ACME_GPU_CUDA_MAJOR=12) == "12"


def test_an_ambiguous_package_needs_to_be_named(tmp_path):
    inputs = make_inputs(tmp_path, in_namespace(""), name="acme-gpu")
    assert "--package acme.gpu if other distributions" in refusal(tmp_path, *inputs)
    assert "acme/gpu/cu12/__init__.py" in contents(merge(tmp_path, *inputs, "--package=acme.gpu"))
    assert "acme/cu12/gpu/__init__.py" in contents(merge(tmp_path, *inputs, "--package=acme"))


def test_a_package_that_cannot_take_a_selector(tmp_path):
    inputs = make_inputs(tmp_path, in_namespace())
    assert "acme/ has no __init__.py" in refusal(tmp_path, *inputs, "--package=acme")
    assert "this one holds: acme.gpu" in refusal(tmp_path, *inputs, "--package=acme.gpus")
    assert "holds no package" in refusal(tmp_path, *make_inputs(tmp_path, lambda _: {"a.py": ""}))


def test_several_packages_share_one_decision(tmp_path):
    inputs = make_inputs(tmp_path, lambda x: basic(x) | {"extra/__init__.py": f"BUILT_FOR = {x}"})
    site = install(merge(tmp_path, *inputs), tmp_path)
    code = "import os, extra; os.environ['DEMO_CUDA_MAJOR'] = '13'; import demo; "
    code += "print(extra.BUILT_FOR, demo.BUILT_FOR, demo.__cuda_reason__)"
    assert python(site, code, DEMO_CUDA_MAJOR=12) == "12 12 DEMO_CUDA_MAJOR is 12"


def test_a_package_that_is_not_named_is_shared(tmp_path):
    inputs = make_inputs(tmp_path, lambda major: basic(major) | {"extra/__init__.py": "x = 1"})
    assert contents(merge(tmp_path, *inputs, "--package=demo"))["extra/__init__.py"] == b"x = 1"


def test_a_compiled_init(tmp_path):
    init = f"demo/__init__{EXTENSION}"
    inputs = make_inputs(tmp_path, lambda x: basic(x) | {init: extension(tmp_path / init, x)})
    site = install(merge(tmp_path, *inputs), tmp_path)
    code = "import importlib, demo.core; print(demo.value, importlib.reload(demo).__cuda_major__)"
    assert python(site, code, DEMO_CUDA_MAJOR=12) == "12 12"


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (lambda x: {"loose.txt": str(x)}, "loose.txt differs between CUDA 12 and CUDA 13"),
        (lambda x: {f"hook{x}.pth": ""}, "hook12.pth is in the CUDA 12 wheel only"),
        (lambda x: {"{data}/scripts/tool": str(x)}, "demo-1.0.data/scripts/tool differs"),
        (lambda x: {f"only{x}/__init__.py": ""}, "it has no package only13"),
        (lambda x: {"{info}/entry_points.txt": f"[a]\nb = demo:c{x}"}, "[a] b=demo:c12"),
    ],
)
def test_what_cannot_be_kept_for_each_major(tmp_path, extra, cause):
    assert cause in refusal(tmp_path, *make_inputs(tmp_path, lambda x: basic(x) | extra(x)))


def with_everything(major):
    line_ends = {12: "", 13: "\r\n"}
    return basic(major) | {
        "demo/bin/helper": Executable(b"#!/bin/sh\n"),
        'demo/grüße, "x".txt': "",
        "loose.py": "",
        "{data}/platlib/demo/placed.py": f"BUILT_FOR = {major}",
        "{data}/scripts/tool": Executable(b"#!/bin/sh\necho tool\n"),
        "{data}/headers/demo.h": "",
        "{data}/data/share/demo.txt": "",
        "{info}/entry_points.txt": "[console_scripts]\ndemo = demo:main" + line_ends[major],
        "{info}/licenses/LICENSE": "MIT",
        "{info}/licenses/NOTICE": f"with CUDA {major}",
        "{info}/sboms/auditwheel.cdx.json": f'{{"cuda": {major}}}',
    }


@pytest.fixture
def full_wheel(tmp_path):
    headers = ["License-File: LICENSE", "License-File: NOTICE"]
    inputs = make_inputs(tmp_path, with_everything, name="demo-cu{}".format, headers=headers)
    return merge(tmp_path, *inputs, "--name=demo")


def test_data_folders_entry_points_and_exec_bits(tmp_path, full_wheel):
    site = install(full_wheel, tmp_path)
    assert run(tmp_path / "bin/tool").stdout == "tool\n"
    assert python(site, "from demo.placed import *; print(BUILT_FOR)", DEMO_CUDA_MAJOR=12) == "12"
    for path in ("bin/demo", "include/demo.h", "share/demo.txt", "site-packages/loose.py"):
        assert (tmp_path / path).is_file()
    assert (site / "demo/cu12/bin/helper").stat().st_mode & 0o111
    assert not (site / "demo/cu12/core.py").stat().st_mode & 0o111


def test_no_licence_or_sbom_is_lost(full_wheel):
    files = contents(full_wheel)
    listed = headers_of(full_wheel).get_all("License-File")
    assert {name: files[f"{INFO}/licenses/{name}"] for name in listed} == {
        "LICENSE": b"MIT",
        "NOTICE": b"with CUDA 13",
        "cu12.NOTICE": b"with CUDA 12",
    }
    sboms = {data for name, data in files.items() if name.startswith(f"{INFO}/sboms/")}
    assert sboms == {b'{"cuda": 12}', b'{"cuda": 13}'}


def test_wheel_unpack_and_twine_accept_the_result(tmp_path, full_wheel):
    need_module("wheel")
    need_module("twine")
    run(sys.executable, "-m", "wheel", "unpack", full_wheel, "-d", tmp_path)
    assert (tmp_path / "demo-1.0/demo/cu13/core.py").is_file()
    assert "PASSED" in run(sys.executable, "-m", "twine", "check", "--strict", full_wheel).stdout


def test_windows_wheels_find_the_libraries_that_delvewheel_vendored(tmp_path):
    init = "import os\r\nLIBS = os.path.join(os.path.dirname(__file__), os.pardir, 'demo.libs')\r\n"

    def files(major):
        binaries = {"demo/_x.cp311-win_amd64.pyd": "MZ", f"demo.libs/fft-{major}.dll": "MZ"}
        return {"demo/__init__.py": init, "{info}/DELVEWHEEL": str(major)} | binaries

    merged = merge(tmp_path, *make_inputs(tmp_path, files, tag="cp311-cp311-win_amd64"))
    assert merged.name == "demo-1.0-cp311-cp311-win_amd64.whl"
    assert cuwheel("check", merged).code == 0
    code = "import demo, os; print(*os.listdir(demo.LIBS))"
    assert python(install(merged, tmp_path), code, DEMO_CUDA_MAJOR=12) == "fft-12.dll"


def test_progress_shows_on_a_terminal_only_and_the_sizes_come_last(tmp_path):
    arguments = ["merge", *make_inputs(tmp_path), "-o", tmp_path / "out"]
    lines = cuwheel(*arguments).err.splitlines()
    assert [line[:7] for line in lines] == ["CUDA 12", "CUDA 13", "merged "]
    assert " KiB " in lines[-1]

    ours, terminal = pty.openpty()
    command = [sys.executable, "-m", "cuwheel", *arguments]
    subprocess.run(command, stderr=terminal, env=os.environ | {"CI": "", "TERM": ""}, check=True)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(terminal)
    assert "verifying 100%" in shown
    assert "writing " in shown
