"""Modules outside packages, and shared libraries, merge and behave as in the plain wheel."""

import json
import sys
from pathlib import Path

import pytest

from cuwheel._merge import relocation
from cuwheel._merge.repair import repair_wheel
from support.needs import need_module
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

MODULE = """
#include <Python.h>
static int runs;
static PyObject *add(PyObject *m, PyObject *x) { return PyLong_FromLong(PyLong_AsLong(x) + MAJOR); }
static PyMethodDef methods[] = {{"add", add, METH_O}, {0}};
static int fill(PyObject *m) {
  PyModule_AddIntConstant(m, "runs", ++runs);
  return PyModule_AddObject(m, "Error", PyErr_NewException("adder.Error", NULL, NULL));
}
#ifdef SINGLE
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "adder", "Adds.", -1, methods};
PyMODINIT_FUNC PyInit_adder(void) {
  if (PyDict_GetItemString(PyImport_GetModuleDict(), "adder")) abort();
  PyObject *m = PyModule_Create(&module);
  fill(m);
  return m;
}
#else
static PyModuleDef_Slot slots[] = {{Py_mod_exec, fill}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "adder", "Adds.", 0, methods, slots};
PyMODINIT_FUNC PyInit_adder(void) { return PyModuleDef_Init(&module); }
#endif
"""

BEHAVIOUR = """
import importlib, importlib.util, os, pickle, pkgutil, sys
from adder import add, Error
import adder
from adder import *

def describe():
    spec = adder.__spec__
    assert adder.__file__ == spec.origin == spec.loader.path == adder.__loader__.path
    names = [x for x in dir(adder) if not x.startswith(("__cuda_", "__builtins__"))]
    print(adder.__name__, repr(adder.__package__), adder.__doc__, spec.name, names, adder.runs)
    print(spec.submodule_search_locations, os.path.basename(adder.__file__), add.__module__)

describe()
data = pickle.dumps([add, Error])
print(data, pickle.loads(data) == [add, Error], add(1), add.__self__ is adder)
os.environ["DEMO_CUDA_MAJOR"] = "13"
assert importlib.reload(adder) is adder is sys.modules["adder"]
describe()
print(adder.add(1), [x.ispkg for x in pkgutil.iter_modules() if x.name == "adder"])
os.environ["DEMO_CUDA_MAJOR"] = "12"
del sys.modules["adder"]
print(__import__("adder").runs, [x for x in sys.modules if "adder" in x or "demo" in x])
"""


@pytest.fixture(autouse=True)
def _no_patchelf(monkeypatch):
    monkeypatch.setattr(relocation, "find_patchelf", lambda: None)


def merged_site(folder, inputs):
    merged = merge(folder, *inputs)
    assert cuwheel("check", merged).code == 0
    return install(merged, folder)


def under_both(site, code):
    return [python(site, code, DEMO_CUDA_MAJOR=major) for major in (12, 13)]


@pytest.mark.parametrize(("phases", "ending"), [("SINGLE", ".so"), ("MULTI", EXTENSION)])
def test_a_wheel_with_no_package_behaves_as_the_plain_one(tmp_path, phases, ending):
    def files(major):
        binary = shared_library(tmp_path / "adder.so", MODULE, f"-D{phases}", f"-DMAJOR={major}")
        return {f"adder{ending}": binary.read_bytes()}

    inputs = make_inputs(tmp_path, files)
    site = merged_site(tmp_path, inputs)
    plain = install(inputs[0][3:], tmp_path / "plain")
    assert python(site, BEHAVIOUR, DEMO_CUDA_MAJOR=12) == python(plain, BEHAVIOUR)
    code = "import adder; print(adder.add(0), adder.__cuda_major__)"
    assert under_both(site, code) == ["12 12", "13 13"]
    top = {each.name for each in (site / "_demo_builds").iterdir()}
    assert top == {"__init__.py", "_version.py", "cu12", "cu13"}
    assert "is already merged" in refusal(tmp_path / "b", inputs[0], *tmp_path.glob("out/*"))


def test_a_thread_that_has_waited_for_the_import_sees_the_module(tmp_path):
    inputs = make_inputs(tmp_path, lambda x: {"_x.so": extension(tmp_path / "_x.so", x)})
    code = """if True:
        import os, threading, time
        def second():
            import _x
            print(_x.value)
        thread = threading.Thread(target=second)
        class Slow(dict):
            def get(self, *_):
                thread.start(), time.sleep(0.2)
                return "12"
        os.environ = Slow()
        import _x"""
    assert python(merged_site(tmp_path, inputs), code) == "12"


CORE = "static int calls; int answer() { return 100 * MAJOR + ++calls; }"
BY_CTYPES = """
import ctypes, os
value = ctypes.CDLL(os.path.join(os.path.dirname(__file__), {!r})).answer()
"""


def sharing(folder, library):
    """Modules of every kind that all count their calls in one library."""

    def files(major):
        core = shared_library(folder / f"{major}/libcore.so", CORE, f"-DMAJOR={major}")

        def linked(name, up):
            # As cuwheel's own builds have them.
            spare = (f"$ORIGIN/{'../' * (up + deeper)}nvidia/lib" for deeper in (0, 1, 2))
            run_path = ":".join([f"$ORIGIN/{'../' * up}{Path(library).parent}", *spare])
            return extension(folder / f"{name}.so", "answer()", core, f"-Wl,-rpath,{run_path}")

        return basic(major) | {
            library: core.read_bytes(),
            f"_top{EXTENSION}": linked("_top", 0),
            f"space/_in{EXTENSION}": linked("_in", 1),
            f"aid/_x{EXTENSION}": linked("_x", 1),
            "aid/__init__.py": BY_CTYPES.format(f"../{library}"),
            "wrapper.py": BY_CTYPES.format(library),
        }

    return files


@pytest.mark.parametrize("library", ["demo/libcore.so", "libcore.so", "demo_lib/libcore.so"])
def test_all_share_one_library_and_one_choice(tmp_path, library):
    site = merged_site(tmp_path, make_inputs(tmp_path, sharing(tmp_path, library)))
    names = ["_top", "space._in", "wrapper", "aid._x"]
    for first in range(len(names)):
        order = names[first:] + names[:first]
        code = f"import os, {order[0]}; os.environ['DEMO_CUDA_MAJOR'] = '13'\n"
        code += f"import demo, {', '.join(order)}\n"
        code += f"print(demo.BUILT_FOR, sorted(x.value for x in (aid, {', '.join(order)})))"
        assert python(site, code, DEMO_CUDA_MAJOR=12) == "12 [1201, 1202, 1203, 1204, 1205]"
    assert python(site, "import _top; print(_top.value)", DEMO_CUDA_MAJOR=13) == "1301"
    assert not (site / "libcore.py").exists()


@pytest.mark.parametrize("space", ["", "acme/"])
def test_a_library_in_another_package(tmp_path, space):
    def files(major):
        core = shared_library(tmp_path / "libcore.so", CORE, f"-DMAJOR={major}")
        depths = (2, 3, 4) if space else (1, 2, 3)
        ahead = [f"$ORIGIN/{'../' * up}nvidia/lib" for up in depths]
        run_path = f"-Wl,-rpath,{':'.join(['$ORIGIN/../demo', *ahead])}"
        return {
            f"{space}demo/__init__.py": "",
            f"{space}demo/libcore.so": core.read_bytes(),
            f"{space}aid/__init__.py": BY_CTYPES.format("../demo/libcore.so"),
            f"{space}aid/_x{EXTENSION}": extension(tmp_path / "_x.so", "answer()", core, run_path),
        }

    site = merged_site(tmp_path, make_inputs(tmp_path, files))
    code = f"from {space.replace('/', '.')}aid import _x; print(_x.value)"
    assert under_both(site, code) == ["1202", "1302"]


def test_a_top_level_module_with_what_auditwheel_vendored(tmp_path, monkeypatch):
    need_module("auditwheel")
    inputs = []
    for major in (12, 13):
        core = shared_library(tmp_path / "system/libcore.so", CORE, f"-DMAJOR={major}")
        files = {f"_x{EXTENSION}": extension(tmp_path / "_x.so", "answer()", core)}
        with monkeypatch.context() as patch:
            patch.setenv("LD_LIBRARY_PATH", str(core.parent))
            repaired, _ = repair_wheel(make_wheel(tmp_path, files), tmp_path / f"in{major}", [])
        inputs.append(f"{major}={repaired}")
    core.unlink()
    site = merged_site(tmp_path, inputs)
    assert under_both(site, "import _x; print(_x.value)") == ["1201", "1301"]


def test_a_module_for_one_major_only(tmp_path):
    def files(major):
        new = {"_new.so": extension(tmp_path / "_new.so", 13)} if major == 13 else {}
        return basic(major) | new | {"demo/_x.so": extension(tmp_path / "_x.so", major)}

    site = merged_site(tmp_path, make_inputs(tmp_path, files))
    code = "try: print(__import__('_new').value)\nexcept ModuleNotFoundError as e: print(e.name, e)"
    assert under_both(site, code) == [
        "_new No module named '_new' in the CUDA 12 build, which is in use because "
        "DEMO_CUDA_MAJOR is 12",
        "13",
    ]


def test_modules_whose_names_differ_are_refused(tmp_path):
    inputs = make_inputs(tmp_path, lambda x: {f"demo_cu{x}{EXTENSION}": ""})
    assert "under the same import name" in refusal(tmp_path, *inputs)


def test_python_modules_and_data_beside_them(tmp_path):
    def files(major):
        return {
            "tool.py": f"'Its words.'\nimport same\nprint(__name__, __doc__, {major})",
            "same.py": "",
            "same.pth": "import same",
            "tables/same.txt": "",
            "tables/own.txt": str(major),
        }

    site = merged_site(tmp_path, make_inputs(tmp_path, files))
    assert python(site, "import tool", DEMO_CUDA_MAJOR=12) == "tool Its words. 12"
    for how in (["-m", "tool"], [site / "tool.py"]):
        result = run(sys.executable, *how, PYTHONPATH=site, DEMO_CUDA_MAJOR=13)
        assert result.stdout == "__main__ Its words. 13\n"
    assert (site / "same.py").read_text() == ""
    assert [each.name for each in site.glob("tables/*")] == ["same.txt"]
    assert (site / "_demo_builds/cu12/tables/own.txt").read_text() == "12"
    assert (site / "_demo_builds/cu12/tables/same.txt").exists()


@pytest.mark.slow
def test_cython_modules_cimport_each_other_and_a_compiled_init(tmp_path):
    need_module("Cython")
    sources = {
        "base.pyx": "cdef class Box:\n    def __init__(self): self.size = MAJOR\nimport user",
        "user.pyx": "from base cimport Box\ndef size(Box box): return box.size",
        "demo/__init__.pyx": "from base cimport Box\nfrom . import core\ndef box(): return Box()",
    }
    pxd = "cdef extern from *:\n    int MAJOR\ncdef class Box:\n    cdef int size\n"
    (tmp_path / "demo").mkdir()
    for name, text in (sources | {"base.pxd": pxd}).items():
        (tmp_path / name).write_text(text)
    run(sys.executable, "-m", "cython", "-3", "-I.", *sources, cwd=tmp_path)

    def files(major):
        built = {"base.pxd": f"{pxd}# {major}", "demo/core.py": ""}
        for name in sources:
            text = (tmp_path / name).with_suffix(".c").read_text()
            binary = shared_library(tmp_path / "x.so", text, f"-DMAJOR={major}")
            built[name.replace(".pyx", EXTENSION)] = binary.read_bytes()
        return built

    site = merged_site(tmp_path, make_inputs(tmp_path, files))
    code = "import demo, user, pickle, importlib; box = pickle.loads(pickle.dumps(demo.box()))\n"
    code += "assert all(importlib.reload(x) is x for x in (demo, user))\n"
    code += "print(user.size(box), type(box), demo.box.__module__, demo.core.__name__)"
    assert under_both(site, code) == [f"{x} <class 'base.Box'> demo demo.core" for x in (12, 13)]
    command = [sys.executable, "-m", "cuwheel", "include-dir", "base", "--cuda=12"]
    folder = Path(run(*command, PYTHONPATH=site).stdout.strip())
    assert (folder / "base.pxd").read_text().endswith("# 12")


def test_stubs_stand_beside_the_selector(tmp_path):
    def files(major):
        binaries = {f"{name}{EXTENSION}": "" for name in ("typed", "bare")}
        return binaries | {"typed.pyi": f"since_{major}: int", "pure.py": f"x = {major}"}

    merged = contents(merge(tmp_path, *make_inputs(tmp_path, files)))
    assert merged["typed.pyi"].startswith(b"since_13: int\n__cuda_major__: int")
    assert merged["pure.pyi"].startswith(b"x = 13\n")
    assert b"def __getattr__" in merged["bare.pyi"]


@pytest.mark.parametrize(("package", "home"), [({}, "_demo_builds"), (basic(12), "demo")])
def test_check_catches_faults(tmp_path, package, home):
    name = f"_x{EXTENSION}"
    inputs = make_inputs(tmp_path, lambda _: package | {name: "", f"_y{EXTENSION}": ""})
    good = contents(merge(tmp_path, *inputs))
    del good["demo-1.0.dist-info/RECORD"]
    cublas = shared_library(tmp_path / "libcublas.so.13", "")
    of_13 = extension(tmp_path / name, 0, "-Wl,--no-as-needed", cublas)

    def found(kind, changes):
        result = cuwheel("check", "--json", make_wheel(tmp_path, good | changes))
        assert result.code == 1
        (fault,) = json.loads(result.out)[kind]
        return fault

    assert cuwheel("check", make_wheel(tmp_path, good)).code == 0
    assert found("missing", {"_x.py": None}) == "the selector _x.py"
    assert f"{home}/cu12/_x," in found("missing", {f"{home}/cu12/{name}": None})
    assert found("missing", {f"{home}/_version.py": None}) == f"{home}/_version.py"
    assert found("stray", {name: ""})["path"] == name
    assert found("stray", {f"{home}/old.so": ""})["path"] == f"{home}/old.so"
    assert "loads libcublas.so.13" in found("other_major", {f"{home}/cu12/{name}": of_13})
    assert "loads libcublas.so.13" in found("other_major", {f"_z{EXTENSION}": of_13})
