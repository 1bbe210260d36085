import json
import runpy
import sysconfig
import tomllib

import jsonschema
import pytest

from cuwheel._settings.configuration import Configuration, setuptools_settings
from cuwheel._settings.model import CMAKE_KEYS
from cuwheel._settings.release_table import release_settings
from cuwheel._settings.values import CudaRequest
from cuwheel.errors import ProjectError
from support.projects import PYPROJECT, REPOSITORY, plain_module, returning

EVERY_KEY = """
[tool.cuwheel]
cuda = 13.3
archs = [80, "90a"]
jobs = 3
debug = true
cache = false
cache-dir = "here"
cache-size = "2 GiB"
launcher = "sccache"
cuda-runtime = "shared"
limited-api = "3.11"
include-dirs = ["a b"]
defines = { ON = true, TEXT = "x y" }
libraries = ["cublas"]
library-dirs = ["lib"]
cxx-flags = "-Wall -DA='b c'"
nvcc-flags = ["--use_fast_math"]
link-flags = ["-Wl,-z,now"]
rdc = true
cython-directives = { boundscheck = false, warn.unused = true }
cython-env = { N = 1 }

[tool.cuwheel.cu12]
archs = "70"
defines = ["OLD"]
build-requires = ["cuda-bindings>=12,<13"]
cython-env = { N = 12 }

[tool.cuwheel.modules."pkg._x"]
sources = ["x.cpp"]
defines = ["MINE"]
rdc = false
"""

REFERENCE = runpy.run_path(REPOSITORY / "docs/generate.py")


def settings(toml="", given=None, major=None):
    return Configuration(tomllib.loads(toml), given).settings(major)


def test_tables_for_a_major_and_a_module_extend_the_projects():
    thirteen, twelve = settings(EVERY_KEY, major=13), settings(EVERY_KEY, major=12)
    assert thirteen.cuda == CudaRequest(13, 3)
    assert thirteen.archs == "80,90a"
    assert twelve.archs == "70"
    assert thirteen.build_requires == ()
    assert twelve.build_requires == ("cuda-bindings>=12,<13",)
    assert thirteen.cache_size == 2 * 2**30
    assert thirteen.limited_api == (3, 11)
    assert thirteen.options.cxx_flags == ("-Wall", "-DA=b c")
    assert thirteen.options.cython_directives == {"boundscheck": False, "warn.unused": True}
    module = twelve.options_for("pkg._x")
    assert module.defines == ("ON=1", "TEXT=x y", "OLD", "MINE")
    assert not module.rdc
    assert twelve.options.rdc
    assert module.cython_env == {"N": 12}


def test_the_frontend_beats_the_environment_which_beats_the_table(monkeypatch):
    monkeypatch.setenv("CUWHEEL_ARCHS", "86")
    monkeypatch.setenv("CUWHEEL_JOBS", "")
    assert settings(EVERY_KEY, major=12).archs == "86"
    assert settings(EVERY_KEY, major=12).jobs == 3
    assert settings(EVERY_KEY, {"archs": ["89", "90"]}, 12).archs == "89,90"
    assert settings(EVERY_KEY, {"archs": "89", "cu12.archs": "60"}, 12).archs == "60"
    assert settings(EVERY_KEY, {"defines": ["A", "B=2"]}, 12).options.defines == ("A", "B=2")


@pytest.mark.parametrize(
    ("word", "truth"),
    [("false", False), ("0", False), ("OFF", False), (" No ", False), ("True", True), ("on", True)],
)
def test_switches_take_the_usual_words(word, truth):
    assert settings(given={"debug": word}).debug is truth


@pytest.mark.parametrize("word", ["12", " 12\r", "cu12", "CUDA 12", "12.x"])
def test_cuda_takes_the_usual_spellings(word):
    assert settings(given={"CUDA": word}).cuda == CudaRequest(12)


def test_keys_take_underscores_and_module_names_need_no_quotes():
    found = settings("[tool.cuwheel]\ncxx_flags = ['-a']\nmodules.pkg.sub._x.defines = ['B']")
    assert found.options.cxx_flags == ("-a",)
    assert found.modules["pkg.sub._x"].defines == ("B",)


@pytest.mark.parametrize(
    ("toml", "given", "expected"),
    [
        ("[tool.cuwheel]\narch = '80'", {}, ["tool.cuwheel.arch:", "did you mean archs?"]),
        ("[tool.cuwheel.cu12]\nnvcc-flag = []", {}, ["tool.cuwheel.cu12.nvcc-flag:", "nvcc-flags"]),
        ("[tool.cuwheel.cu12]\njobs = 2", {}, ["cu12.jobs:", "put it under [tool.cuwheel]"]),
        ('[tool.cuwheel.modules."p._x"]\nrdc = 2', {}, ['modules."p._x".rdc:', "true or false"]),
        ("[tool.cuwheel]\ninclude-dirs = [1]", {}, ["include-dirs:", "a list of strings"]),
        ("[tool.cuwheel]\nlimited-api = 3.10", {}, ["limited-api:", '"3.11"']),
        ("[tool.cuwheel]\ncu12 = true", {}, ["tool.cuwheel.cu12:", "not a table"]),
        ("[tool.cuwheel]\ncxx_flags = []\ncxx-flags = []", {}, ["set twice"]),
        ("[tool.cuwheel]\ncu12.archs = '80'\nCU12.defines = ['A']", {}, ["CU12: set twice"]),
        ("[tool.cuwheel]\nrelease = {}\nRelease = {}", {}, ["Release: set twice"]),
        ("[tool.cuwheel.cmake.core]\nsource = 'a'\nSource = 'b'", {}, ["core.Source: set twice"]),
        ("[tool.cuwheel]\ncxx-flags = ['-O3 -Wall']", {}, ["one flag for each item"]),
        ("", {"libraries": "libm.so"}, ["-C libraries:", "m for libm.so"]),
        ("", {"cuda": "11"}, ["-C cuda:", "from 12 on"]),
        ("", {"cuda": "12,13"}, ["-C cuda:", "one CUDA major"]),
        ("", {"cuda": ["12", "13"]}, ["-C cuda:", "given twice"]),
        ("", {"job": "2"}, ["-C job:", "did you mean jobs?"]),
        ("", {"jobs": "0"}, ["-C jobs:", "from 1 up"]),
        ("", {"cxx-flags": "-DA='b"}, ["-C cxx-flags:", "balanced quotes"]),
        ("", {"cache-size": "500"}, ["-C cache-size:", "with a unit"]),
    ],
)
def test_a_mistake_names_the_key_and_the_remedy(toml, given, expected):
    with pytest.raises(ProjectError) as raised:
        settings(toml, given)
    for text in expected:
        assert text in str(raised.value)


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("CUWHEEL_CUDA_RUNTIME", "dynamic")
    with pytest.raises(ProjectError, match=r"(?s)CUWHEEL_CUDA_RUNTIME.*static or shared"):
        settings()


def test_setuptools_own_keys_pass_through(project):
    theirs = {"--build-option": "--build-number=7", "editable_mode": "strict"}
    assert setuptools_settings({"jobs": "1", **theirs}) == theirs
    assert project.build(**theirs).wheel.name == "pkg-1.0-7-py3-none-any.whl"


def test_a_table_for_no_module_names_the_nearest(project):
    project.write({"_m.cpp": plain_module()}).configure('[tool.cuwheel.modules."pkg._n"]')
    assert "did you mean pkg._m?" in project.failure()


def test_pyproject_may_have_crlf_and_a_bom_is_named(project):
    text = PYPROJECT.format(name="pkg") + '[tool.cuwheel]\ndefines = ["V=4"]\n'
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": returning("V")})
    project.write({"/pyproject.toml": text.replace("\n", "\r\n").encode()})
    assert project.build().value() == 4
    project.write({"/pyproject.toml": text.encode("utf-8-sig")})
    assert "byte order mark" in project.failure()


def test_the_schema_accepts_every_key_and_no_other():
    table = tomllib.loads(EVERY_KEY)["tool"]["cuwheel"]
    jsonschema.validate(table, REFERENCE["json_schema"]())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(table | {"cu13": {"jobs": 1}}, REFERENCE["json_schema"]())


def test_the_reference_and_the_schema_on_disk_are_the_models():
    """`make docs` rewrites them."""
    cmake_page = (REPOSITORY / "docs/reference/cmake.md").read_text()
    assert REFERENCE["short_table"](CMAKE_KEYS) in cmake_page
    assert REFERENCE["markdown_table"]() in (REPOSITORY / "docs/reference/settings.md").read_text()
    assert (
        json.loads((REPOSITORY / "docs/settings.schema.json").read_text())
        == REFERENCE["json_schema"]()
    )


def test_a_frontend_may_give_json_values():
    given = {"cache": False, "debug": True, "rdc": [False], "jobs": 3, "cuda": 12.9}
    given |= {"archs": [80, 9.0], "limited-api": False, "launcher": False, "include-dirs": [2]}
    found = settings(EVERY_KEY, given | {"cython-env": {"N": 2}})
    assert not found.cache
    assert found.debug
    assert not found.options.rdc
    assert found.jobs == 3
    assert found.cuda == CudaRequest(12, 9)
    assert found.archs == "80,9.0"
    assert found.limited_api is None
    assert found.launcher == ()
    assert found.options.include_dirs == ("2",)
    assert found.options.cython_env == {"N": 2}
    assert not settings(given={"cache": 0}).cache
    theirs = setuptools_settings({"quiet": False, "verbose": True, "--build-option": ["-x", 7]})
    assert theirs == {"verbose": "True", "--build-option": ["-x", "7"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PYPROJECT.replace("\n", "\r").encode(), "bare carriage return"),
        (PYPROJECT.encode("utf-16"), "byte order mark"),
        (b"# \xe9\n", "plain UTF-8"),
        (b"tool = 3\n", "tool: 3 is not a table"),
    ],
    ids=["CR", "UTF-16", "Latin-1", "no table"],
)
def test_a_pyproject_that_setuptools_cannot_read_is_told_why(project, content, message):
    assert message in project.write({"/pyproject.toml": content}).failure()


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("tool.setuptools.dynamic = ['version']", "a table"),
        ("tool.setuptools.dynamic.version = 1", "a table"),
        ("tool.setuptools_scm = true", "a table"),
        ("project.dependencies = 'torch'", "a list of strings"),
        ("build-system.requires = [3]", "a list of strings"),
        ("build-system.backend-path = '.'", "a list of strings"),
        ("build-system.build-backend = ['cuwheel.backend']", "a string"),
    ],
)
def test_a_wrong_type_in_another_tools_table_is_named(project, line, kind):
    log = project.write({"/pyproject.toml": line}).failure()
    assert f"pyproject.toml: {line.split()[0]}: " in log
    assert f"is not {kind}" in log


def test_the_release_table_is_read_in_any_letter_case():
    pyproject = tomllib.loads("[tool.cuwheel.Release]\nTest_Command = 'pytest'")
    assert release_settings(pyproject, {}).test_command == ("pytest",)


def test_a_tilde_that_names_no_user_stays_as_in_a_shell():
    assert (
        settings(given={"cache-dir": "~no-such-user/x"}).cache_home.parent.name == "~no-such-user"
    )


def test_a_growing_list_adds_up_when_the_frontend_gives_it_twice():
    assert settings(given={"exclude-sources": ["a.cu", "b.cu"]}).exclude_sources == ("a.cu", "b.cu")


def test_a_mistake_with_no_known_cause_gets_no_guess(project, monkeypatch):
    assert "hint" not in project.write({"/pyproject.toml": "[project"}).failure()
    with pytest.raises(ProjectError, match="the keys here are"):
        settings(given={"cuda-architectures": "80"})
    monkeypatch.setenv("CUWHEEL_COLOURS", "1")
    assert list(Configuration().misspellings) == ["CUWHEEL_COLOURS is not read"]


def test_a_free_threaded_python_passes_over_the_limited_api(monkeypatch):
    monkeypatch.setitem(sysconfig.get_config_vars(), "Py_GIL_DISABLED", 1)
    configuration = Configuration({}, {"limited-api": "3.11"})
    assert configuration.settings().limited_api is None
    assert "free-threaded" in next(configuration.notices)


def test_a_python_older_than_the_limited_api_builds_an_ordinary_wheel(project):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": returning(1)})
    built = project.build(limited_api="3.99")
    assert built.value() == 1
    assert "abi3" not in built.wheel.name
    assert "it is older than 3.99" in built.log
