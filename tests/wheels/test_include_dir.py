"""Finding one major's build in an installed package, and ``cuwheel include-dir``."""

import sys
import zipfile
from pathlib import Path

import pytest

from cuwheel._wheelfile.merged_package import build_folder
from cuwheel.errors import WheelError
from support.needs import need_module, need_program
from wheels.factory import download, install, make_inputs, merge, run


def include_dir(site, *arguments, check=True):
    command = [sys.executable, "-m", "cuwheel", "include-dir", *arguments]
    result = run(*command, check=check, PYTHONPATH=site, CUWHEEL_CACHE_DIR=site.parent / "cache")
    return Path(result.stdout.strip()) if check else result.stderr


def library(major):
    return {
        "acme/gpu/__init__.py": "raise SystemExit('the package was imported')",
        "acme/gpu/api.pxd": f'cdef extern from "acme/gpu/api.h":\n    int only_in_{major}\n',
        "acme/gpu/api.h": f"#define BUILT_FOR {major}\n",
    }


@pytest.mark.parametrize("vendored", [{}, {"demo.libs/libnone.so": ""}])
def test_cython_and_the_compiler_see_the_major_that_was_asked_for(tmp_path, vendored):
    need_module("Cython")
    site = install(
        merge(tmp_path, *make_inputs(tmp_path, lambda x: library(x) | vendored)), tmp_path
    )
    assert build_folder(site / "acme/gpu", 12) != site / "acme/gpu"
    for major in (12, 13):
        folder = include_dir(site, "acme.gpu", f"--cuda={major}")
        (tmp_path / "include.c").write_text("#include <acme/gpu/api.h>\nBUILT_FOR\n")
        output = run(need_program("gcc"), "-E", "-P", f"-I{folder}", tmp_path / "include.c")
        assert output.stdout.split() == [str(major)]
    assert include_dir(site, "acme.gpu.api", "--cuda=13.1") == folder
    (tmp_path / "use.pyx").write_text("from acme.gpu.api cimport only_in_13\nx = only_in_13\n")
    run(sys.executable, "-m", "cython", "-3", f"-I{folder}", tmp_path / "use.pyx", PYTHONPATH=site)

    message = include_dir(site, "acme.gpu", "--cuda=14", check=False)
    assert "holds builds for CUDA 12 and 13, and none for CUDA 14" in message


def test_a_plain_package_is_its_own_build(tmp_path):
    (argument,) = make_inputs(
        tmp_path, lambda x: library(x) | {"acme/gpu/cu12/__init__.py": ""}, [12]
    )
    site = install(argument.removeprefix("12="), tmp_path)
    assert build_folder(site / "acme/gpu", 12) == site / "acme/gpu"
    assert build_folder(site / "acme/gpu", 13) == site / "acme/gpu"
    assert include_dir(site, "acme.gpu", "--cuda=13") == site
    for name in ("acme", "acme-gpu", "absent.x"):
        assert f"no package {name} is" in include_dir(site, name, "--cuda=13", check=False)


def test_cuda_core_as_nvidia_merged_it(tmp_path):
    with zipfile.ZipFile(download("cuda-core==1.3.1", tmp_path)) as archive:
        archive.extractall(tmp_path / "site")
    package = tmp_path / "site/cuda/core"
    folder = include_dir(tmp_path / "site", "cuda.core", "--cuda=12")
    assert (folder / "cuda/core/_stream.pxd").samefile(package / "cu12/_stream.pxd")
    with pytest.raises(WheelError, match="none for CUDA 11"):
        build_folder(package, 11)
