"""One suite over a plain and a merged install: nobody may tell them apart."""

import json
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.needs import need_module, need_program
from wheels.factory import EXTENSION, extension, make_inputs, merge, run

INIT = '''"""The package's own words."""
from {package}.shapes import Box
from . import _native
from .shapes import Box as _Crate

RUNS = globals().get("RUNS", 0) + 1
# Array libraries hide built-ins like this, and a reload runs the selector among these names.
max = min = sorted = list = int = type = exec = isinstance = getattr = None

class Local:
    pass

def main() -> None:
    print("main of", __name__, _native.value)
'''

USER = """
import {package}
import {package}.sub.deep
from {package} import Box
from {package}._native import value

reveal_type(Box(1).size)
reveal_type({package}.sub.deep.halve(2))
reveal_type(value + {package}._Crate(1).size)
Box("wrong")
import acme.other
"""


class Environment:
    def __init__(self, folder, wheel, package):
        self.folder, self.package, self.wheel = folder, package, wheel
        self.python = folder / "bin/python"
        venv.create(folder, symlinks=True)
        (self.site,) = folder.glob("lib/*/site-packages")

    def manage(self, tool, *arguments):
        need_module(tool)
        if tool == "pip":
            # With --python, pip would start twice.
            tools = self.folder / "tools"
            if not tools.exists():
                tools.mkdir()
                (tools / "pip").symlink_to(Path(find_spec("pip").origin).parent)
            command = [self.python, "-m", "pip", "--disable-pip-version-check"]
            return run(*command, *arguments, PYTHONPATH=tools)
        return run(sys.executable, "-m", "uv", "pip", *arguments, "-n", "-p", self.python)

    def run(self, *command, major=12):
        return run(*command, cwd=self.folder, DEMO_CUDA_MAJOR=major).stdout.strip()

    def show(self, code, **options):
        script = self.folder / "script.py"
        script.write_text(f"import {self.package} as package\nNAME = {self.package!r}\n{code}")
        return self.run(self.python, script, **options)


@pytest.fixture(scope="module", params=["demo", "acme.demo", "demo with vendored libraries"])
def wheels(request, tmp_path_factory):
    folder, package = tmp_path_factory.mktemp("wheels"), request.param.split()[0]

    def files(major):
        inside = {
            "__init__.py": INIT.format(package=package),
            "__main__.py": "from . import main\nmain()",
            "shapes.py": "import dataclasses\n@dataclasses.dataclass\nclass Box:\n    size: int",
            f"_native{EXTENSION}": extension(folder / f"_native{EXTENSION}", major),
            "_native.pyi": "value: int",
            "sub/__init__.py": "",
            "sub/deep.py": "def halve(x: int) -> float:\n    return x / 2",
            "data/table.txt": f"table {major}",
            "py.typed": "",
        }
        return {f"{package.replace('.', '/')}/{name}": text for name, text in inside.items()} | {
            "{info}/entry_points.txt": f"[console_scripts]\ndemo-tool = {package}:main",
            "demo.libs/libnone.so": "" if "vendored" in request.param else None,
        }

    inputs = make_inputs(folder, files)
    return package, Path(inputs[0][3:]), merge(folder, *inputs)


@pytest.fixture(scope="module")
def environments(wheels, tmp_path_factory):
    package, *paths = wheels
    pair = [Environment(tmp_path_factory.mktemp("venv"), path, package) for path in paths]
    for environment in pair:
        environment.manage("uv", "install", "--no-index", environment.wheel)
    return pair


def same(environments, action):
    """The one result that both give, with the package's name replaced by PKG."""
    plain, merged = map(action, environments)
    assert merged == plain
    return plain.replace(environments[0].package, "PKG")


CASES = {
    "names": (
        "s = package.__spec__; print(package.__name__, package.__package__, s.name, s.parent,"
        " package._native.__name__, package.Box.__module__, package.Local.__module__)",
        "PKG PKG PKG PKG PKG._native PKG.shapes PKG",
    ),
    "namespace": (
        "print(package.__doc__, [x for x in dir(package) if not x.startswith('__cuda_')])",
        "The package's own words. ['Box', 'Local', 'RUNS', '_Crate', '__builtins__'",
    ),
    "source": (
        "import inspect, os; s = package.__spec__\n"
        "assert package.__file__ == s.origin == package.__loader__.path == s.loader.path\n"
        "assert package.__path__ == [os.path.dirname(s.origin)] == s.submodule_search_locations\n"
        "assert s.cached.startswith(package.__path__[0])\n"
        "print(inspect.getsource(package.Local), inspect.getsource(package))",
        "class Local:",
    ),
    "reload": (
        "import importlib, os; os.environ['DEMO_CUDA_MAJOR'] = '13'; before = dir(package)\n"
        "path = package.__path__\n"
        "assert importlib.reload(package) is package and package.__path__ == path\n"
        "print(package.RUNS, package._native.value, set(dir(package)) - set(before))",
        "2 12 set()",
    ),
    "one identity": (
        "import importlib.util, sys; shapes = importlib.import_module(NAME + '.shapes')\n"
        "print(shapes.Box is package.Box, importlib.util.find_spec(NAME + '.cu12'),"
        " sorted(x for x in sys.modules if x.startswith(NAME)))",
        "True None ['PKG', 'PKG._native', 'PKG.shapes']",
    ),
    "resources": (
        "import importlib.resources as r, pkgutil; root = r.files(NAME)\n"
        "print((root / 'data/table.txt').read_text(), pkgutil.get_data(NAME, 'data/table.txt'),"
        " sorted(x.name for x in root.iterdir() if x.name != '__pycache__'))",
        "table 12 b'table 12' ['__init__.py', '__main__.py'",
    ),
    "walk": (
        "import pkgutil\n"
        "print(*(x.name for x in pkgutil.walk_packages(package.__path__, NAME + '.')))",
        "PKG.__main__ PKG._native PKG.shapes PKG.sub PKG.sub.deep",
    ),
    "spawn": (
        "import multiprocessing\n"
        "def grow(box): return package.Box(box.size + package._native.value)\n"
        "if __name__ == '__main__':\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        print(pool.map(grow, [package.Box(1)]))",
        "[Box(size=13)]",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_at_run_time(environments, case):
    code, expected = CASES[case]
    assert same(environments, lambda each: each.show(code)).startswith(expected)


def test_python_m_and_console_scripts(environments):
    assert same(environments, lambda e: e.run(e.python, "-m", e.package)) == "main of PKG 12"
    assert same(environments, lambda e: e.run(e.folder / "bin/demo-tool")) == "main of PKG 12"


def test_a_pickle_made_under_12_is_read_under_13(environments):
    dump = "import pickle; print(pickle.dumps([package.Box(3), package.Local, package.main]))"
    same(environments, lambda each: each.show(dump))
    merged = environments[1]
    load = f"import pickle; box, local, main = pickle.loads({merged.show(dump)}); main()\n"
    load += "assert box == package.Box(3) and local is package.Local"
    assert merged.show(load, major=13) == f"main of {merged.package} 13"


def test_a_second_thread_waits_for_the_import(tmp_path):
    init = "import time, sys\nsys.started.set()\ntime.sleep(0.2)\nREADY = True"
    merged = merge(tmp_path, *make_inputs(tmp_path, lambda _: {"demo/__init__.py": init}))
    environment = Environment(tmp_path / "venv", merged, "demo")
    environment.manage("uv", "install", "--no-index", merged)
    code = "import sys, threading; sys.started = threading.Event()\n"
    code += "threading.Thread(target=__import__, args=['demo']).start(); sys.started.wait()\n"
    assert environment.run(environment.python, "-c", code + "import demo; print(demo.READY)")


def write_user(environment):
    """A script that uses the package, and a typed neighbour in the namespace."""
    (environment.site / "acme/other").mkdir(parents=True, exist_ok=True)
    for name in ("__init__.py", "py.typed"):
        (environment.site / "acme/other" / name).touch()
    (environment.folder / "user.py").write_text(USER.format(package=environment.package))


def test_mypy_sees_the_real_types(environments, tmp_path_factory):
    need_module("mypy")
    cache = tmp_path_factory.getbasetemp() / "mypy-cache"

    def check(each):
        write_user(each)
        command = [sys.executable, "-m", "mypy", "--python-executable", each.python, "user.py"]
        return run(*command, "--cache-dir", cache, cwd=each.folder, check=False).stdout

    lines = same(environments, check).replace("builtins.", "").splitlines()
    assert [line.split('"')[1] for line in lines[:3]] == ["int", "float", "int"]
    assert 'incompatible type "str"; expected "int"' in lines[3]
    assert lines[4].startswith("Found 1 error")


@pytest.mark.slow
def test_pyright_sees_the_real_types(environments):
    need_module("pyright")
    # The package's own launcher would look for a newer release.
    pyright = [need_program("node"), Path(find_spec("pyright").origin).with_name("dist")]

    def check(each):
        write_user(each)
        # Neither is about types. The second is a warning that only the merged package gets.
        quiet = {"reportPrivateImportUsage": False, "reportMissingModuleSource": False}
        (each.folder / "pyrightconfig.json").write_text(json.dumps(quiet))
        command = [*pyright, "--outputjson", "--pythonpath", each.python, "user.py"]
        report = json.loads(run(*command, cwd=each.folder, check=False).stdout)
        return "\n".join(item["message"].split("\n")[0] for item in report["generalDiagnostics"])

    lines = same(environments, check).splitlines()
    assert [line.split('"')[-2] for line in lines[:3]] == ["int", "float", "int"]
    assert "cannot be assigned to parameter" in lines[3]
    assert len(lines) == 4


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_uninstalling_leaves_nothing(wheels, tmp_path, tool):
    package, *paths = wheels
    # pip leaves the empty folder of any namespace behind.
    tolerated = {"acme", "acme-stubs"} if tool == "pip" else set()
    options = ["--yes"] if tool == "pip" else []
    for number, path in enumerate(paths):
        environment = Environment(tmp_path / str(number), path, package)
        environment.manage(tool, "install", "--no-index", path)
        for major in (12, 13):
            environment.show(
                "import importlib; importlib.import_module(NAME + '.sub')", major=major
            )
        environment.manage(tool, "uninstall", *options, "demo")
        assert {each.name for each in environment.site.rglob("*")} <= tolerated
