"""Merged wheels in a zip, and in the programs that PyInstaller and Nuitka make."""

import shlex
import shutil
import sys
import sysconfig

import pytest

from support.needs import need_module
from wheels.factory import (
    EXTENSION,
    ROOT,
    extension,
    install,
    make_inputs,
    make_wheel,
    merge,
    python,
    run,
    shared_library,
)

IN_A_ZIP = """
import importlib, importlib.resources, inspect, pickle, pkgutil
import demo.sub.deep
print(demo.sub.deep.X, demo.sub.deep.__name__, pickle.dumps(demo.Box), inspect.getsource(demo.Box))
print((importlib.resources.files("demo") / "t.txt").read_text(), pkgutil.get_data("demo", "t.txt"))
print([x.name for x in pkgutil.walk_packages(demo.__path__, "demo.")], importlib.reload(demo).X)
import tool; print(tool.X)
"""


def pure(package, major):
    return {
        f"{package}/__init__.py": f"from {package.replace('/', '.')}.core import X\nclass Box: ...",
        f"{package}/core.py": f"import only_for_{major}\nX = {major}",
        f"{package}/sub/__init__.py": "",
        f"{package}/sub/deep.py": "from ..core import X",
        f"{package}/t.txt": str(major),
    }


@pytest.mark.parametrize("tool_differs", [False, True])
def test_imports_from_a_zip(tmp_path, tool_differs):
    def files(major):
        others = {"only_for_12.py": "", "only_for_13.py": "", "demo/lambda.py": ""}
        tool = f"X = {major}" if tool_differs else "X = 0"
        return pure("demo", major) | others | {"tool.py": tool}

    inputs = make_inputs(tmp_path, files)
    merged = merge(tmp_path, *inputs)
    for argument in inputs:
        major, plain = argument.split("=", 1)
        printed = python(merged, IN_A_ZIP, DEMO_CUDA_MAJOR=major)
        assert printed == python(plain, IN_A_ZIP)
        assert printed.startswith(f"{major} demo.sub.deep")


@pytest.mark.parametrize(
    ("own", "more_folders"),
    [
        (None, []),
        ("[pyinstaller40]\r\ntests = demo:dirs", []),
        ("[pyinstaller40]\ntests = demo:dirs\nhook-dirs=demo:dirs\n", ["own"]),
        ("[pyinstaller40]\n[other]\nhook-dirs = demo:dirs\n", []),
    ],
)
def test_the_hooks_join_the_builds_own_entry_points(tmp_path, own, more_folders):
    files = {"demo/__init__.py": "def dirs(): return ['own']", "demo/core.py": ""}
    inputs = make_inputs(tmp_path, lambda _: files | {"{info}/entry_points.txt": own})
    site = install(merge(tmp_path, *inputs), tmp_path)
    code = "from importlib.metadata import entry_points\n"
    hooks = python(site, code + "print(entry_points(group='pyinstaller40')['hook-dirs'].load()())")
    assert hooks == str([str(site / "_demo_pyinstaller"), *more_folders])
    code += "print(*entry_points(name='tests'), *entry_points(group='other'))"
    assert python(site, code) == python(inputs[0][3:], code)


APP = """
import _top, adder, aid.sub.deep, demo.sub.deep, acme.flat.sub.deep
flat = acme.flat
majors = [each.sub.deep.X for each in (demo, aid, flat)]
majors += [each.value for each in (_top, demo._native, flat._native, adder)]
print(majors, flat.sub.deep.__name__)
print(demo.__cuda_reason__)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The site-packages of an environment with a merged wheel of each layout, beside app.py."""
    folder = tmp_path_factory.mktemp("frozen")

    def module(name, value, *flags):
        return extension(folder / f"binaries/{name}.so", value, *flags)

    def nested(major):
        # With a DT_RUNPATH, as other backends link.
        run_path = "-Wl,--enable-new-dtags,-rpath,$ORIGIN:$ORIGIN/demo"
        source = f"int inner() {{ return {major}; }}"
        inner = shared_library(folder / "binaries/libinner.so", source)
        source = "int inner(); int answer() { return inner(); }"
        core = shared_library(folder / "binaries/libcore.so", source, inner, run_path)
        files = pure("demo", major) | pure("aid", major)
        return files | {
            "demo/sub/__init__.py": "from demo import _native",
            "demo/template.py": "{% no Python %}",
            "demo/libcore.so": core.read_bytes(),
            "demo/libinner.so": inner.read_bytes(),
            f"demo/_native{EXTENSION}": module("_native", "answer()", core, run_path),
            f"_top{EXTENSION}": module("_top", "answer()", core, run_path),
        }

    def flat(major):
        return pure("acme/flat", major) | {
            "acme/flat/sub/__init__.py": "from .. import _native",
            f"acme/flat/_native{EXTENSION}": module("_native", major),
        }

    def no_package(major):
        return {f"adder{EXTENSION}": module("adder", major)}

    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    (site,) = folder.glob("venv/lib/*/site-packages")
    needs = {"headers": ["Requires-Dist: cuda-bindings"]}
    for name, files in (("demo", nested), ("flat", flat), ("adder", no_package)):
        install(merge(folder, *make_inputs(folder, files, name=name, **needs)), site.parent)
    others = {
        "only_for_12.py": "",
        "only_for_13.py": "",
        "tools.pth": sysconfig.get_path("purelib"),
    }
    install(make_wheel(folder, others, name="cuda-bindings", version="12.9"), site.parent)
    (folder / "app.py").write_text(APP)
    return site


def freeze(site, tool, *options, cwd):
    need_module(tool)
    command = [site.parents[2] / "bin/python", "-m", tool, *options, site.parents[3] / "app.py"]
    run(*command, cwd=cwd, PYINSTALLER_CONFIG_DIR=cwd, NUITKA_CACHE_DIR=cwd, CFLAGS="-O0")


def assert_runs_either_build(program):
    overrides = {f"{name}_CUDA_MAJOR": 13 for name in ("DEMO", "FLAT", "ADDER")}
    for major, variables, reason in (
        (12, {}, "cuda-bindings 12.9 is installed"),
        (13, overrides, "DEMO_CUDA_MAJOR is 13"),
    ):
        result = run(program, **variables)
        assert result.stdout.splitlines() == [f"{[major] * 7} acme.flat.sub.deep", reason]
        assert result.stderr == ""


@pytest.mark.slow
def test_pyinstaller_needs_no_option(site, tmp_path):
    freeze(site, "PyInstaller", cwd=tmp_path)
    assert_runs_either_build(tmp_path / "dist/app/app")


@pytest.mark.slow
def test_nuitka_with_the_recipe_that_the_error_gives(site, tmp_path):
    manual = (ROOT / "docs/guides/freezing.md").read_text()
    (example,) = (line for line in manual.splitlines() if line.startswith("nuitka "))
    (recipe,) = (word for word in shlex.split(example) if "$SITE" in word)
    recipes = [recipe, recipe.replace("demo", "acme/flat")]
    options = [each.replace("$SITE", str(site)) for each in recipes]
    # Nuitka takes minutes to read the whole standard library.
    code = "import sys, ctypes, importlib.metadata, inspect, locale\n"
    code += "print(*sys.stdlib_module_names - set(sys.modules), sep=',')"
    options.append(f"--nofollow-import-to={python(site, code)}")
    freeze(site, "nuitka", "--standalone", "--lto=no", *options, cwd=tmp_path)
    program = shutil.move(tmp_path / "app.dist", tmp_path / "elsewhere") / "app.bin"
    assert_runs_either_build(program)

    for folder, recipe in zip(("acme", "demo"), reversed(recipes), strict=True):
        for source in (program.parent / folder).rglob("*.py"):
            source.unlink()
        assert f'Give Nuitka "{recipe}"' in run(program, check=False).stderr
