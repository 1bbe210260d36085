"""Write a small project, build it through the hooks in a new process, and import the result."""

import copy
import json
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import textwrap
import zipfile
from pathlib import Path

from support import warm_python

REPOSITORY = Path(__file__).resolve().parents[2]

PYPROJECT = """\
[build-system]
requires = []
build-backend = "cuwheel.backend"

[project]
name = "{name}"
version = "1.0"
"""

# Two modules whose get() returns what `int value()` does, for the other sources to define.
PYX = '''\
cdef extern from *:
    """int value();"""
    int value()

def get():
    return value()
'''


def plain_module(name="_m"):
    """A `_m.cpp` that leaves out pybind11's headers, and so compiles twenty times sooner."""
    return f"""\
#include <Python.h>
int value();
static PyObject* get(PyObject*, PyObject*) {{ return PyLong_FromLong(value()); }}
static PyMethodDef methods[] = {{{{"get", get, METH_NOARGS, nullptr}}, {{}}}};
static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{name}", nullptr, -1, methods}};
PyMODINIT_FUNC PyInit_{name}() {{ return PyModule_Create(&definition); }}
"""


def returning(expression, name="value"):
    return f"int {name}() {{ return {expression}; }}\n"


KERNEL = """\
__global__ void fill(int* out) { *out = 1; }
int value() { int version; cudaRuntimeGetVersion(&version); return version / 1000; }
"""

# What stands before a step's title: its count, and a label such as `cp312-cu13: `.
STEP = r"^\[\d+/\d+\] (?:[\w-]+: )?"

# setuptools would load the plug-ins of the tests' own tools, and so take twice as long.
_HOOK = f"""\
import importlib.metadata, json, os, sys
wanted = ("setuptools-", "wheel-")
if os.path.isfile("pyproject.toml") and b"scm" in open("pyproject.toml", "rb").read():
    wanted += ("setuptools_scm-", "vcs_versioning-")
installed = importlib.metadata.distributions
def without_test_tools(**query):
    for each in installed(**query):
        is_tool = str(getattr(each, "_path", "")).startswith({sysconfig.get_path("purelib")!r})
        if query or not is_tool or each._path.name.startswith(wanted):
            yield each
importlib.metadata.distributions = without_test_tools
from cuwheel import backend
hook, settings, *arguments = sys.argv[1:]
print(json.dumps(getattr(backend, hook)(*arguments, json.loads(settings))))
"""
_COMMAND = "import runpy; runpy.run_module('cuwheel', run_name='__main__', alter_sys=True)"


def environment(changes=None):
    """This process's environment with some changes; None unsets."""
    merged = os.environ | (changes or {})
    return {name: str(value) for name, value in merged.items() if value is not None}


def run(*command, cwd=None, env=None, status=0):
    done = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=environment(env),
        capture_output=True,
        text=True,
        errors="replace",
    )
    return _ended_with(status, done)


def _ended_with(status, done):
    assert done.returncode == status, (
        f"{done.args} gave {done.returncode}\n{done.stdout}{done.stderr}"
    )
    return done


def _run_code(python, code, arguments, cwd=None, env=None, status=0):
    """Run `python -P -c code`, in a fork where that makes no difference."""
    words, variables = [str(word) for word in arguments], environment(env)
    if not warm_python.serves(python, words, variables):
        return run(python, "-P", "-c", code, *words, cwd=cwd, env=env, status=status)
    return _ended_with(status, warm_python.run_forked(code, words, cwd or Path.cwd(), variables))


def cuwheel(*arguments, **options):
    return _run_code(sys.executable, _COMMAND, arguments, **options)


class Built:
    def __init__(self, wheel, log, python=sys.executable):
        self.wheel, self.log, self.python = wheel, log, python
        self.ran = sorted(re.findall(rf"{STEP}(.+) \([\d.]+ s\)$", log, re.M))
        self.cached = sorted(re.findall(rf"{STEP}(.+) \(cached\)$", log, re.M))

    @property
    def names(self):
        """The files outside .dist-info, with each extension's ending cut to `.so`."""
        with zipfile.ZipFile(self.wheel) as archive:
            names = [name for name in archive.namelist() if ".dist-info/" not in name]
        return {re.sub(r"\.cpython-[^.]+\.so$", ".so", name) for name in names}

    @property
    def site(self):
        folder = self.wheel.parent / "site"
        if not folder.exists():
            with zipfile.ZipFile(self.wheel) as archive:
                archive.extractall(folder)
        return folder

    @property
    def record(self):
        return json.loads(next(self.site.glob("*.dist-info/cuwheel.json")).read_text())

    def binary(self, name="pkg/_m"):
        return next(self.site.glob(f"{name}.*so"))

    def output(self, code, **variables):
        changes = {"PYTHONPATH": self.site, "LD_LIBRARY_PATH": None} | variables
        return run(self.python, "-P", "-c", code, env=changes).stdout.strip()

    def value(self, module="pkg._m"):
        return int(self.output(f"import {module} as m; print(m.get())"))


class Project:
    def __init__(self, root, name="pkg", package="src/pkg"):
        self.root, self.name, self.package = root, name, root / package
        self.env = {}
        self.python = sys.executable
        self.write({"__init__.py": ""})
        self.configure()

    def write(self, files):
        """Paths start at the package, or with a slash at the project's root. None deletes."""
        for name, content in files.items():
            path = self.root / name[1:] if name.startswith("/") else self.package / name
            if content is None:
                path.unlink()
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(textwrap.dedent(content).encode() if type(content) is str else content)
        return self

    def configure(self, toml=""):
        return self.write({"/pyproject.toml": PYPROJECT.format(name=self.name) + toml})

    def hook_command(self, hook, *arguments, settings=None):
        return [self.python, "-P", "-c", _HOOK, hook, json.dumps(settings or {}), *arguments]

    def hook(self, hook, *arguments, settings=None, env=None, status=0):
        words = [hook, json.dumps(settings or {}), *arguments]
        done = _run_code(self.python, _HOOK, words, self.root, self.env | (env or {}), status)
        return (None if status else json.loads(done.stdout.splitlines()[-1])), done.stderr

    def output_folder(self):
        return Path(tempfile.mkdtemp(prefix="out-", dir=self.root.parent))

    def build(self, env=None, **settings):
        """Verbose by default, so that the log does not depend on what other tests have cached."""
        folder, settings = self.output_folder(), {"verbose": "true"} | settings
        name, log = self.hook("build_wheel", folder, settings=settings, env=env)
        return Built(folder / name, log, self.python)

    def failure(self, env=None, **settings):
        """The message of a build that fails cleanly: no traceback, and nothing left behind."""
        folder, settings = self.output_folder(), {"verbose": "true"} | settings
        _, log = self.hook("build_wheel", folder, settings=settings, env=env, status=1)
        assert "Traceback" not in log, log
        assert log.count("cuwheel: error:") == 1, log
        assert list(folder.iterdir()) == []
        return log

    def sdist(self, env=None):
        folder = self.output_folder()
        return folder / self.hook("build_sdist", folder, env=env)[0]

    def unpacked_sdist(self):
        """The project that its sdist holds."""
        sdist = self.sdist()
        with tarfile.open(sdist) as archive:
            archive.extractall(sdist.parent, filter="data")
        unpacked = copy.copy(self)
        unpacked.root = sdist.with_name(sdist.name.removesuffix(".tar.gz"))
        unpacked.package = unpacked.root / self.package.relative_to(self.root)
        return unpacked

    def merged(self, *arguments):
        """Its one wheel for both majors."""
        folder = self.output_folder()
        command = ("build", self.root, "--cuda", "12,13", "--no-isolation", "-v", "-o", folder)
        log = cuwheel(*command, *arguments, env=self.env).stderr
        return Built(next(folder.glob("*.whl")), log, self.python)

    def plan_log(self):
        return cuwheel("plan", self.root, env=self.env).stderr

    def requirements(self, env=None, **settings):
        return self.hook("get_requires_for_build_wheel", settings=settings, env=env)[0]

    def plan(self, *arguments):
        return json.loads(cuwheel("plan", self.root, "--json", *arguments, env=self.env).stdout)

    def tree(self):
        return {path: path.is_file() and path.read_bytes() for path in self.root.rglob("*")}


def warm_like_cold(project, env=None, **settings):
    """Build with the cache, and check the wheel against one built with none."""
    warm = project.build(env, **settings)
    cold = project.build(env, **settings, cache="off")
    assert cold.cached == []
    assert warm.wheel.read_bytes() == cold.wheel.read_bytes()
    return warm
