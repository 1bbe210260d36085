"""An editable install never runs a binary that is older than its sources."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.environments import cuwheel_wheel, make_venv
from support.needs import need_module
from support.projects import PYX, Project, environment, plain_module, returning, run

GET = "import pkg._m as m; print(m.get())"
MODULE = {"_m.cpp": plain_module(), "_cpp/m.cpp": returning(1)}
SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")


class Installed:
    """A project that is installed in place, into a folder of its own."""

    def __init__(self, project, env=None, **settings):
        self.project, self.site = project, project.output_folder()
        name, self.log = project.hook("build_editable", self.site, settings=settings, env=env)
        with zipfile.ZipFile(self.site / name) as archive:
            archive.extractall(self.site)

    def run(self, code=GET, status=0, **env):
        start = f"import site; site.addsitedir({str(self.site)!r})\n"
        return run(sys.executable, "-P", "-c", start + code, cwd="/", env=env, status=status)

    def rebuilt(self, changes=None, code=GET, **env):
        """What the code prints after some changes, which must have led to a rebuild."""
        self.project.write(changes or {})
        done = self.run(code, **env)
        assert "cuwheel: rebuilding" in done.stderr
        assert self.unchanged(code=code, **env) == done.stdout.strip()
        return done.stdout.strip()

    def unchanged(self, changes=None, code=GET, **env):
        self.project.write(changes or {})
        done = self.run(code, **env)
        assert done.stderr == ""
        return done.stdout.strip()


def test_an_edit_is_compiled_at_import_and_a_failure_is_an_import_error(project):
    installed = Installed(project.write(MODULE))
    assert installed.unchanged({"new.py": "", "__init__.py": "x = 1", "/notes/a.txt": ""}) == "1"

    source = project.package / "_cpp/m.cpp"
    before = source.stat()
    source.write_text(returning(2))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert installed.rebuilt() == "2"

    project.write({"_cpp/m.cpp": returning("undeclared")})
    code = "for _ in range(3):\n try: import pkg\n except ImportError as error: print(error)"
    done = installed.run(code)
    assert done.stdout.count("src/pkg/_cpp/m.cpp:1:22: error: 'undeclared'") == 3
    assert done.stderr.count("rebuilding") == 1
    assert installed.unchanged(CUWHEEL_REBUILD="Off") == "2"


@pytest.mark.slow
def test_every_kind_of_input_counts(project, tmp_path):
    source = '#include "a.h"\n#include "far.h"\n#include "../../../../table.txt"\n'
    project.configure("[tool.cuwheel]\ninclude-dirs = ['include', '../far']\n")
    project.write({"_m.cpp": plain_module(), "_cpp/m/v.cpp": source + returning("A + FAR + T")})
    project.write({"/include/a.h": "#define A 1", "/table.txt": "#define T 0"})
    installed = Installed(project.write({"/../far/far.h": "#define FAR 0"}))

    assert installed.rebuilt({"/table.txt": "#define T 10"}) == "11"
    assert installed.rebuilt({"/../far/far.h": "#define FAR 100"}) == "111"
    assert installed.rebuilt({"_include/a.h": "#define A 2"}) == "112"  # It hides the other.
    assert installed.rebuilt({"_include/a.h": None}) == "111"
    overriding = 'int z; static struct Z { Z() { __builtin_puts("new"); } } early;'
    assert installed.rebuilt({"_cpp/m/deep/z.cpp": overriding}).split() == ["new", "111"]

    project.configure("[tool.cuwheel]\ninclude-dirs = ['include', '../far']\ndefines = ['N=5']\n")
    new = {"sub/_n.cpp": plain_module("_n") + returning("N")}
    assert installed.rebuilt(new, "from pkg.sub import _n; print(_n.get())") == "5"

    project.write({"sub/_n.cpp": None})
    assert "cannot import name '_n'" in installed.run("from pkg.sub import _n", status=1).stderr
    (project.package / f"_m{SUFFIX}").unlink()
    assert installed.rebuilt().endswith("111")


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"cache": "false"}, {"editable-mode": "strict"}])
def test_a_new_match_of_a_glob_and_a_header_in_a_flat_project(tmp_path, settings):
    project = Project(tmp_path / "project", package="pkg")
    project.configure(
        "[tool.setuptools]\npackages = ['pkg']\n"
        "[tool.cuwheel.modules.top]\nsources = ['csrc/**/*.cpp']\n"
    )
    weak = '#include "v.h"\n__attribute__((weak)) ' + returning("V")
    project.write({"/csrc/top.cpp": plain_module("top"), "/csrc/a/weak.cpp": weak})
    installed = Installed(project.write({"/csrc/a/v.h": "#define V 1"}), **settings)
    code = "import top; print(top.get())"
    assert installed.rebuilt({"/csrc/a/v.h": "#define V 2"}, code) == "2"
    assert installed.rebuilt({"/csrc/b/c/strong.cpp": returning(3)}, code) == "3"


@pytest.mark.slow
def test_the_rebuild_has_the_installs_settings_and_variables(project):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": returning("A + B")})
    variables = {"CXXFLAGS": "-DA=10", "PIP_INDEX_URL": "https://me:made-up@index.invalid"}
    installed = Installed(project, variables, defines="B=1")
    now = {"CXXFLAGS": "-DA=20", "CUWHEEL_CXX_FLAGS": "-bad", "PATH": "/nowhere"}
    assert installed.rebuilt({"_cpp/m.cpp": returning("A + B + 100")}, **now) == "111"
    assert b"made-up" not in next(installed.site.glob("*/state")).read_bytes()


@pytest.mark.slow
def test_what_a_generator_reads_counts_and_it_may_import_the_project(project):
    generator = """\
        import os, site, sys
        site.addsitedir(os.environ.get("SITE", "/nowhere"))
        if "SITE" in os.environ:
            import pkg
        number = sum(int(open("data/" + name).read()) for name in os.listdir("data"))
        number += int(os.environ.get("OFFSET", 0)) + len(os.environ.get("MY_TOKEN", "")[:0])
        open(sys.argv[1] + "/v.h", "w").write(f"#define V {number}")
        """.replace('"SITE"', "'site'.upper()")
    project.configure("[tool.cuwheel]\ngenerate = [['{python}', 'tools/g.py', '{generated}']]\n")
    project.write({"/tools/g.py": generator, "/data/a": "1", "_m.cpp": plain_module()})
    project.write({"_cpp/m.cpp": '#include "v.h"\n' + returning("V")})
    installed = Installed(project, {"OFFSET": "100", "MY_TOKEN": "made-up"})
    assert installed.unchanged({"/tests/test_it.py": ""}) == "101"
    assert installed.rebuilt({"/data/a": "2"}, SITE=installed.site) == "102"
    assert installed.rebuilt({"/data/b": "30"}) == "132"
    assert b"made-up" not in next(installed.site.glob("*/state")).read_bytes()


@pytest.mark.slow
def test_a_generator_that_cannot_be_watched_runs_at_every_import(project):
    command = "['env', '-i', '/bin/cp', 'v.txt', '{generated}/v.h']"
    project.configure(f"[tool.cuwheel]\ngenerate = [{command}]\n")
    project.write(MODULE | {"/v.txt": "#define V 1", "_cpp/m.cpp": '#include "v.h"\n'})
    installed = Installed(project.write({"_cpp/m.cpp": '#include "v.h"\n' + returning("V")}))
    project.write({"/v.txt": "#define V 2"})
    assert installed.run().stdout == "2\n"
    assert "was not watched" in installed.run().stderr


@pytest.mark.slow
def test_the_extensions_of_a_kept_setup_py_are_rebuilt_too(project):
    script = """\
        import glob, setuptools
        macros = [("N", open("number.txt").read())]
        made = [
            setuptools.Extension("pkg._m", [source], define_macros=macros, include_dirs=["inc"])
            for source in glob.glob("csrc/*.cpp")
        ]
        setuptools.setup(ext_modules=made)
        """
    source = '#include "v.h"\n' + plain_module() + returning("N + V")
    project.write({"/setup.py": script, "/number.txt": "10", "/csrc/m.cpp": source})
    installed = Installed(project.write({"/inc/v.h": "#define V 1"}))
    assert installed.unchanged({"__init__.py": "x = 1"}) == "11"
    assert installed.rebuilt({"/inc/v.h": "#define V 2"}) == "12"
    assert installed.rebuilt({"/number.txt": "20"}) == "22"
    project.write({"/csrc/m.cpp": None})
    assert "No module named 'pkg._m'" in installed.run(status=1).stderr


@pytest.mark.slow
def test_many_processes_import_at_once_and_one_builds(project):
    installed = Installed(project.write(MODULE))
    project.write({"_cpp/m.cpp": returning(2)})
    with ThreadPoolExecutor(6) as pool:
        runs = list(pool.map(lambda _: installed.run(), range(6)))
    assert [done.stdout for done in runs] == ["2\n"] * 6
    assert sum("rebuilding" in done.stderr for done in runs) == 1


@pytest.mark.slow
def test_an_edit_during_the_build_is_not_missed(project, tmp_path):
    header = project.package / "_include/v.h"
    wrapper = tmp_path / "g++"
    edit = f"case \"$*\" in *_cpp/m.cpp*) echo '#define V 2' > {header};; esac"
    wrapper.write_text(f'#!/bin/sh\ng++ "$@" || exit\n{edit}\n')
    wrapper.chmod(0o755)
    project.write(MODULE | {"_cpp/m.cpp": '#include "v.h"\n' + returning("V")})
    installed = Installed(project.write({"_include/v.h": "#define V 1"}), {"CXX": wrapper})
    assert installed.run(CUWHEEL_REBUILD=0).stdout == "1\n"
    assert installed.run().stdout == "2\n"


def test_a_copy_of_the_install_needs_no_compiler_and_another_package_no_rebuild(project, tmp_path):
    """As in a container's image, where every file is new and the tools are gone."""
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/g++").symlink_to(shutil.which("g++"))
    (tmp_path / "tools/their.h").write_text("#define V 1")
    project.write(MODULE | {"_cpp/m.cpp": '#include "their.h"\n' + returning("V")})
    installed = Installed(project, {"CXX": tmp_path / "tools/g++", "CPATH": tmp_path / "tools"})
    shutil.rmtree(tmp_path / "tools")
    shutil.copytree(project.root.rename(tmp_path / "old"), project.root, copy_function=shutil.copy)
    assert installed.unchanged() == "1"

    project.write({"_cpp/m.cpp": "broken"})
    assert installed.unchanged(PYTHONPATH=tmp_path / "old/src") == "1"
    assert "ImportError: pkg is out of date" in installed.run(status=1).stderr


@pytest.mark.slow
def test_rebuild_false_turns_it_off_at_the_install_or_later(project):
    plain = Installed(project.write(MODULE), rebuild="false")
    assert list(plain.site.glob("_cuwheel*")) == []
    installed = Installed(project)
    project.configure("[tool.cuwheel]\nrebuild = false\n")
    assert installed.rebuilt() == "1"
    assert installed.unchanged({"_cpp/m.cpp": returning(2)}) == "1"


def test_no_leftover_hides_a_new_binary_or_outlives_its_package(project):
    project.configure(
        "[tool.cuwheel]\nlimited-api = '3.11'\n"
        "[tool.setuptools.packages.find]\nwhere = ['src']\nnamespaces = false\n"
    )
    inner = {"sub/__init__.py": "", "sub/_m.cpp": plain_module() + returning(5)}
    installed = Installed(project.write(MODULE | inner | {f"_m{SUFFIX}": "from setup.py"}))
    assert f"removed src/pkg/_m{SUFFIX}" in installed.log
    assert installed.unchanged() == "1"

    Installed(project.write(dict.fromkeys(inner)))
    assert [path.name for path in project.package.rglob("*.so")] == ["_m.abi3.so"]
    assert installed.rebuilt({f"_m{SUFFIX}": "from setup.py"}) == "1"


@pytest.mark.slow
@pytest.mark.parametrize("frontend", ["pip", "uv"])
def test_after_an_isolated_install_only_the_edited_file_is_compiled(
    project, run_folder, tmp_path, frontend
):
    need_module("uv")
    pyproject = project.root / "pyproject.toml"
    requirement = f"['cuwheel @ {cuwheel_wheel(run_folder).as_uri()}']"
    pyproject.write_text(pyproject.read_text().replace("[]", requirement))
    project.write({"_m.pyx": PYX, "_cpp/m.cpp": returning(1)})
    variables = {"VIRTUAL_ENV": None, "CXXFLAGS": "-O0"}
    if frontend == "pip":
        python = make_venv(tmp_path / "venv")
        pip = [sys.executable, "-m", "pip", "--python", python]
        run(*pip, "install", "-e", project.root, env=variables)
        command = [python, "-c", GET]
    else:
        uv = [sys.executable, "-m", "uv", "run", "--python", sys.executable]
        command = [*uv, "python", "-c", GET]
    assert run(*command, cwd=project.root, env=variables).stdout == "1\n"

    # On a terminal, the rebuild shows its steps. The edit is one that the shared cache lacks.
    project.write({"_cpp/m.cpp": returning(2) + returning(0, f"edited_under_{frontend}")})
    ours, theirs = os.openpty()
    done = subprocess.run(
        command, cwd=project.root, env=environment(variables), stdout=subprocess.PIPE, stderr=theirs
    )
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        shown = terminal.read(2**16).decode()
    assert done.stdout == b"2\n", shown
    assert "2 steps run, 2 cached" in shown

    project.write({"_m.pyx": PYX.replace("return value()", "return value() + 10")})
    assert run(*command, cwd=project.root, env=variables).stdout == "12\n"
