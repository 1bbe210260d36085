"""A merged package beside other distributions: those that it requires, and those that extend it."""

import shutil

import pytest

from cuwheel._wheelfile import build_record
from wheels.factory import (
    EXTENSION,
    extension,
    install,
    make_inputs,
    make_wheel,
    merge,
    python,
    shared_library,
)

BOTH = "print(app.BUILT_FOR, lib.BUILT_FOR)"
ORDERS = ["import app, lib", "import lib, app"]


def add_merged(folder, name, *requirements):
    """Install a merged distribution. ``{major}`` in a requirement is each build's own."""
    inputs = make_inputs(
        folder / name,
        lambda major: {f"{name}/__init__.py": f"BUILT_FOR = {major}\n"},
        name=name,
        headers=lambda major: [f"Requires-Dist: {x.format(major=major)}" for x in requirements],
    )
    return install(merge(folder / name, *inputs), folder)


def add_plain(folder, name, major, *requirements):
    """Install a distribution for one major, or with None one that has no CUDA."""
    files = {f"{name}/__init__.py": f"BUILT_FOR = {major}\n"}
    if major:
        files["{info}/cuwheel.json"] = build_record.dump([build_record.CudaBuild(f"{major}.0")])
    headers = [f"Requires-Dist: {each}" for each in requirements]
    return install(make_wheel(folder / name, files, name=name, headers=headers), folder)


def add_bindings_12(folder):
    return install(make_wheel(folder / "in", {}, name="cuda-bindings", version="12.9.0"), folder)


def import_error(site, imports, **variables):
    code = f"try: {imports}\nexcept (ImportError, OSError) as error: print(error)"
    return python(site, code, **variables)


@pytest.mark.parametrize("imports", ORDERS)
@pytest.mark.parametrize("decided", ["app", "lib"])
def test_what_decides_for_one_decides_for_both(tmp_path, imports, decided):
    bindings = {decided: ["cuda-bindings=={major}.*"]}
    add_merged(tmp_path, "app", "Lib>=1", *bindings.get("app", []))
    add_merged(tmp_path, "lib", *bindings.get("lib", []))
    site = add_bindings_12(tmp_path)
    assert python(site, f"{imports}; {BOTH}") == "12 12"
    assert python(site, f"{imports}, os; print('LIB_CUDA_MAJOR' in os.environ)") == "False"


@pytest.mark.parametrize("imports", ORDERS)
def test_a_requirement_counts_through_a_package_without_cuda(tmp_path, imports):
    add_merged(tmp_path, "app", "middle")
    add_plain(tmp_path, "middle", None, "lib")
    site = add_merged(tmp_path, "lib")
    assert python(site, f"{imports}; {BOTH}", APP_CUDA_MAJOR=12) == "12 12"


@pytest.mark.parametrize("imports", ORDERS)
def test_two_demands_that_differ_are_an_import_error(tmp_path, imports):
    add_merged(tmp_path, "app", "lib", "cuda-bindings=={major}.*")
    add_merged(tmp_path, "lib")
    site = add_bindings_12(tmp_path)
    message = import_error(site, imports, LIB_CUDA_MAJOR=13)
    assert "app needs CUDA 12, as cuda-bindings 12.9.0 is installed" in message
    assert "lib needs CUDA 13" in message
    assert python(site, "import lib; print(lib.BUILT_FOR)", LIB_CUDA_MAJOR=13) == "13"


@pytest.mark.parametrize("imports", ORDERS)
def test_a_dependency_with_one_major(tmp_path, imports):
    add_merged(tmp_path, "app", "lib")
    site = add_plain(tmp_path, "lib", 12)
    assert python(site, f"{imports}; {BOTH}") == "12 12"
    assert "it has no other build" in import_error(site, imports, APP_CUDA_MAJOR=13)


@pytest.mark.parametrize("imports", ORDERS)
def test_a_dependent_with_one_major(tmp_path, imports):
    add_plain(tmp_path, "app", 12, "lib")
    assert python(add_merged(tmp_path, "lib"), f"{imports}; {BOTH}") == "12 12"


def test_dependents_that_disagree_do_not_break_the_dependency_alone(tmp_path):
    add_plain(tmp_path, "app", 12, "lib")
    add_plain(tmp_path, "other", 13, "lib")
    site = add_merged(tmp_path, "lib")
    assert python(site, f"import app, lib; {BOTH}") == "12 12"
    assert python(site, "import lib; print(lib.BUILT_FOR)", LIB_CUDA_MAJOR=13) == "13"


def test_unrelated_distributions_choose_by_themselves(tmp_path):
    add_merged(tmp_path, "app", "lib; extra == 'test'")
    site = add_merged(tmp_path, "lib")
    assert python(site, f"import app, lib; {BOTH}", APP_CUDA_MAJOR=12, LIB_CUDA_MAJOR=13) == "12 13"


@pytest.mark.parametrize(
    ("requirement", "counts"),
    [
        ("My.-Lib[all]>=1", True),
        ("my_lib (>=1)", True),
        ("my-lib ; python_version > '3' and extra=='cu12'", True),
        ('my-lib; extra == "test"', False),
        ("my-library", False),
    ],
)
def test_a_dependents_requirement_in_any_spelling(tmp_path, requirement, counts):
    add_plain(tmp_path, "app", 11, requirement)
    inputs = make_inputs(tmp_path, majors=(11, 12), name="my-lib")
    site = install(merge(tmp_path, *inputs), tmp_path)
    code = "import demo, sys; print(demo.__cuda_reason__); assert 're' not in sys.modules"
    assert python(site, code).startswith("app needs CUDA 11") == counts


def test_they_agree_with_no_metadata_as_in_a_frozen_program(tmp_path):
    add_merged(tmp_path, "app", "lib")
    site = add_merged(tmp_path, "lib")
    for info in site.glob("*.dist-info"):
        shutil.rmtree(info)
    assert python(site, f"import app, lib; {BOTH}", APP_CUDA_MAJOR=12) == "12 12"


def test_other_distributions_modules_are_found_in_the_package(tmp_path):
    def files(major):
        return {"demo/__init__.py": "", "demo/plugins/__init__.py": f"BUILT_FOR = {major}"}

    site = install(merge(tmp_path, *make_inputs(tmp_path, files)), tmp_path)
    assert python(site, "import demo; print(len(demo.__path__))") == "1"
    added = {"demo/extra/__init__.py": "N = 7", "demo/plugins/more.py": "from . import BUILT_FOR"}
    install(make_wheel(tmp_path / "add-on", added, name="add-on"), tmp_path)
    code = "import demo.extra, demo.plugins.more as more; print(demo.extra.N, more.BUILT_FOR)"
    assert python(site, code, DEMO_CUDA_MAJOR=12) == "7 12"
    walk = "pkgutil.walk_packages(demo.__path__, 'demo.')"
    code = f"import demo, pkgutil; print(*(module.name for module in {walk}))"
    assert python(site, code) == "demo.plugins demo.plugins.more demo.extra"
    assert import_error(site, "import demo.cu12") == "No module named 'demo.cu12'"


@pytest.mark.parametrize(
    "init", ["", "from . import _m", f"import ctypes; ctypes.CDLL(__path__[0] + '/_m{EXTENSION}')"]
)
def test_a_missing_library_of_nvidias_names_the_extra(tmp_path, init):
    def files(major):
        library = tmp_path / f"absent/libnvjpeg.so.{major}"
        shared_library(library, "int answer(void) { return 1; }")
        module = extension(tmp_path / f"_m{EXTENSION}", "answer()", library)
        return {"demo/__init__.py": init, f"demo/_m{EXTENSION}": module}

    inputs = make_inputs(
        tmp_path, files, headers=lambda major: [f"Requires-Dist: cuda-toolkit[nvjpeg]=={major}.*"]
    )
    site = install(merge(tmp_path, *inputs), tmp_path)
    message = import_error(site, "import demo._m", DEMO_CUDA_MAJOR=12, LD_LIBRARY_PATH="")
    assert message.startswith("libnvjpeg.so.12: cannot open")
    assert message.count("pip install 'demo[cu12]'") == 1
