"""Binaries find their libraries after the move, or the merge is refused by name."""

import random
import shutil

import pytest

from cuwheel._merge import relocation
from cuwheel._merge.repair import repair_wheel
from cuwheel._toolchain import patchelf
from cuwheel._wheelfile.merged_package import build_folder
from support.needs import need_module, need_program
from wheels.factory import (
    EXTENSION,
    basic,
    contents,
    cuwheel,
    extension,
    install,
    make_inputs,
    make_wheel,
    merge,
    python,
    refusal,
    run,
    shared_library,
)


def library(folder, major, soname="libanswer.so"):
    return shared_library(folder / str(major) / soname, f"int answer() {{ return {major}; }}")


def linked(folder, major, run_path, *flags):
    flags = [library(folder, major), f"-Wl,-rpath,{run_path}", *flags]
    return extension(folder / "_x.so", "answer()", *flags)


def values(site, module="demo._x"):
    code = f"import {module} as m; print(m.value)"
    return [python(site, code, DEMO_CUDA_MAJOR=major) for major in (12, 13)]


def install_beside_nvidia(merged, folder):
    site = install(merged, folder)
    for major in (12, 13):
        shutil.copytree(folder / str(major), site / f"nvidia/cu{major}/lib")
    return site


@pytest.fixture
def no_patchelf(monkeypatch):
    monkeypatch.setattr(relocation, "find_patchelf", lambda: None)


def test_what_auditwheel_vendored_loads_from_the_right_major(tmp_path, monkeypatch, no_patchelf):
    need_module("auditwheel")
    inputs = []
    for major in (12, 13):
        # Two packages use the vendored library; and cuBLAS must be left out.
        cublas = shared_library(tmp_path / f"{major}/libcublas.so.{major}", "")
        binary = extension(tmp_path / "_x.so", "answer()", library(tmp_path, major))
        lazy = extension(tmp_path / "_blas.so", 0, "-Wl,--no-as-needed", cublas)
        modules = {"demo/_x": binary, "demo/_blas": lazy, "aid/_x": binary}
        files = {name + EXTENSION: content for name, content in modules.items()}
        wheel = make_wheel(tmp_path / "plain", basic(major) | files | {"aid/__init__.py": ""})
        with monkeypatch.context() as patch:
            patch.setenv("LD_LIBRARY_PATH", str(tmp_path / str(major)))
            repaired, _ = repair_wheel(wheel, tmp_path / f"in{major}", [])
        inputs.append(f"{major}={repaired}")
        shutil.rmtree(tmp_path / str(major))
    merged = merge(tmp_path, *inputs)
    assert "manylinux" in merged.name
    assert not any("libcublas" in name for name in contents(merged))
    assert cuwheel("check", merged).code == 0
    site = install(merged, tmp_path)
    assert values(site) == values(site, "aid._x") == ["12", "13"]
    assert build_folder(site / "aid", 13) == site / "demo/cu13/aid"


def test_a_run_path_within_the_package_needs_no_change(tmp_path, no_patchelf):
    def files(major):
        binary = linked(tmp_path, major, "${ORIGIN}/lib:/opt/none:$ORIGIN")
        shipped = library(tmp_path, major).read_bytes()
        return basic(major) | {"demo/_x.so": binary, "demo/lib/libanswer.so": shipped}

    assert values(install(merge(tmp_path, *make_inputs(tmp_path, files)), tmp_path)) == ["12", "13"]


@pytest.mark.parametrize("vendored", [{}, {"demo.libs/libother.so": ""}])
def test_run_paths_that_were_written_ahead_need_no_change(tmp_path, no_patchelf, vendored):
    def files(major):
        ahead = ":".join(f"$ORIGIN/{'../' * up}nvidia/cu{major}/lib" for up in (1, 2, 3))
        return basic(major) | vendored | {"demo/_x.so": linked(tmp_path, major, ahead)}

    merged = merge(tmp_path, *make_inputs(tmp_path, files))
    assert values(install_beside_nvidia(merged, tmp_path)) == ["12", "13"]


def leaving(folder, *flags, **more):
    def files(major):
        binary = linked(folder, major, f"$ORIGIN/../nvidia/cu{major}/lib:/opt/kept", *flags)
        return basic(major) | more | {"demo/_x.so": binary}

    return make_inputs(folder, files)


@pytest.mark.parametrize(("tags", "kind"), [("enable", "runpath"), ("disable", "rpath")])
def test_a_run_path_that_leaves_the_package_is_rewritten(tmp_path, tags, kind):
    need_module("auditwheel")
    merged = merge(tmp_path, *leaving(tmp_path, f"-Wl,--{tags}-new-dtags"))
    site = install_beside_nvidia(merged, tmp_path)
    assert values(site) == ["12", "13"]
    dynamic = run(need_program("readelf"), "-d", site / "demo/cu12/_x.so").stdout
    assert f"Library {kind}: [$ORIGIN/../../nvidia/cu12/lib:/opt/kept]" in dynamic


def test_without_patchelf_it_is_refused_by_name(tmp_path, no_patchelf):
    message = refusal(tmp_path, *leaving(tmp_path))
    assert "demo/_x.so has the run path $ORIGIN/../nvidia/cu12/lib" in message
    assert "link with the run path $ORIGIN/../../nvidia/cu12/lib" in message


def test_a_failure_of_patchelf_is_passed_on(tmp_path, monkeypatch):
    monkeypatch.setattr(patchelf, "find_patchelf", lambda: shutil.which("false"))
    assert "demo/_x.so: patchelf could not rewrite it" in refusal(tmp_path, *leaving(tmp_path))


def test_a_run_path_out_of_site_packages(tmp_path):
    def files(major):
        return basic(major) | {"demo/_x.so": linked(tmp_path, major, f"$ORIGIN/../../{major}")}

    assert values(install(merge(tmp_path, *make_inputs(tmp_path, files)), tmp_path)) == ["12", "13"]


def test_a_run_path_into_another_package_of_the_wheel(tmp_path):
    def files(major):
        return basic(major) | {
            "demo/_x.so": linked(tmp_path, major, "$ORIGIN/../libdemo/lib"),
            "libdemo/__init__.py": "",
            "libdemo/lib/libanswer.so": library(tmp_path, major).read_bytes(),
        }

    assert values(install(merge(tmp_path, *make_inputs(tmp_path, files)), tmp_path)) == ["12", "13"]


def test_a_run_path_deep_in_a_large_binary_is_found(tmp_path, no_patchelf):
    # Symbols this long put the run path after the first megabytes, and before what points to it.
    rng = random.Random(3)
    source = "".join(f"int s{rng.randbytes(1000).hex()};" for _ in range(1000))
    binary = shared_library(tmp_path / "big.so", source, "-Wl,-rpath,$ORIGIN/../far").read_bytes()
    assert binary.index(b"$ORIGIN") > 1 << 20
    inputs = make_inputs(tmp_path, lambda major: basic(major) | {"demo/big.so": binary})
    assert "has the run path $ORIGIN/../far" in refusal(tmp_path, *inputs)


@pytest.mark.parametrize(
    ("path", "run_path"),
    [
        ("other/_x.so", "$ORIGIN/../demo/lib"),
        ("{data}/scripts/tool", "$ORIGIN/../lib/python3.11/site-packages/demo/lib"),
    ],
)
def test_a_shared_binary_cannot_reach_into_a_build(tmp_path, path, run_path):
    binary = linked(tmp_path, 12, run_path)
    inputs = make_inputs(tmp_path, lambda x: basic(x) | {path: binary, "other/__init__.py": ""})
    message = refusal(tmp_path, *inputs, "--package=demo")
    assert f"is outside the package, and its run path {run_path}" in message


def test_a_library_that_is_needed_by_its_path(tmp_path):
    outside = shared_library(tmp_path / "a.so", "int answer(){}", "-Wl,-soname,$ORIGIN/../a.so")
    binary = extension(tmp_path / "_x.so", "answer()", outside)
    inputs = make_inputs(tmp_path, lambda major: basic(major) | {"demo/_x.so": binary})
    assert "demo/_x.so loads $ORIGIN/../a.so" in refusal(tmp_path, *inputs)


def test_files_that_only_start_like_a_binary_are_copied(tmp_path):
    binary = linked(tmp_path, 12, "$ORIGIN")
    cut = {f"demo/cut{size}": binary[:size] for size in (6, 64, 100, 1000, len(binary) - 3000)}
    merged = contents(merge(tmp_path, *make_inputs(tmp_path, lambda major: basic(major) | cut)))
    assert all(merged[name.replace("/", "/cu13/")] == data for name, data in cut.items())
