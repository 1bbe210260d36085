"""Targets and toolchains, planned directly and built with real compilers."""

import ctypes
import json
import shutil
from contextlib import ExitStack
from dataclasses import replace

import pytest

import cuwheel
from cuwheel._build.build import Build
from cuwheel._engine.stage import open_stage
from cuwheel._planner.configured_engine import engine_for
from cuwheel._planner.planner import plan_targets
from cuwheel._planner.target import Kind, SourceFile, Target
from cuwheel._settings.configuration import Configuration
from cuwheel._settings.model import Settings
from cuwheel._toolchain.toolchain import find_toolchain
from cuwheel.errors import CompileError
from support.environments import newest_python
from support.in_process import as_the_build_sees
from support.projects import KERNEL, plain_module, returning, run

DESCRIBE = """
import json, sys, sysconfig
print(json.dumps([sys.implementation.cache_tag, sysconfig.get_path("include"),
                  sysconfig.get_config_var("EXT_SUFFIX")]))
"""
NEW_ROW = """
import re

from cuwheel._settings.model import BuildOptions
from cuwheel._bindings.binding import Binding


class Answering(Binding):
    name = "answering"
    macro = re.compile("#define ANSWERING")
    requires = ("answers>=42",)

    def options(self, module):
        runtime = self.build.stage.write("answer.cpp", b"int value() { return ANSWER; }")
        return BuildOptions(defines=("ANSWER=42",), sources=(runtime,))
"""


def test_only_an_extension_needs_a_pyinit_function(tmp_path):
    settings = Settings(cache_dir=tmp_path)
    toolchain = find_toolchain(settings, None)
    with open_stage() as stage:
        source = SourceFile(stage.write("v.c", returning(7).encode()))
        library = Target("v", Kind.SHARED_LIBRARY, ".cuwheel/libv.so", (source,))
        engine_for(settings).run(plan_targets([library], toolchain, stage))
        assert ctypes.CDLL(stage.path(library.output)).value() == 7
        extension = replace(library, kind=Kind.EXTENSION)
        with pytest.raises(CompileError, match="defines no PyInit_v"):
            engine_for(settings).run(plan_targets([extension], toolchain, stage))
        with pytest.raises(ValueError, match="two different targets are called v"):
            plan_targets([library, extension], toolchain, stage)


def test_two_majors_and_two_pythons_in_one_process_share_steps(project, tmp_path, cuda12, cuda13):
    project.write({"_m.cpp": plain_module(), "_cpp/m/k.cu": KERNEL})
    project.write({"_cpp/m/plain.cpp": returning(0, "other")})
    seen = as_the_build_sees(project, Configuration())
    settings = Settings(cache_dir=tmp_path / "cache", archs="75")
    toolchains = [find_toolchain(settings, toolkit) for toolkit in (cuda12, cuda13)]
    tag, headers, suffix = json.loads(run(newest_python(), "-c", DESCRIBE).stdout)
    other = replace(
        toolchains[1].python,
        executable=newest_python(),
        cache_tag=tag,
        include_dirs=(headers,),
        extension_suffix=suffix,
    )
    toolchains.append(replace(toolchains[1], python=other))

    with ExitStack() as stack:
        builds = [Build(seen, t, stack.enter_context(open_stage(seen.root))) for t in toolchains]
        results = engine_for(settings).run_together([build.plan for build in builds])
        ran, values = [], []
        for build, outcomes in zip(builds, results, strict=True):
            ran += [build.plan.steps[name].title for name, o in outcomes.items() if not o.cached]
            (binary,) = build.finish(outcomes).values()
            python = build.toolchain.python.executable
            values.append(run(python, "-c", "import _m; print(_m.get())", cwd=binary.parent).stdout)
    assert list(map(int, values)) == [12, 13, 13]
    counts = {title: ran.count(title) for title in ran}
    assert counts == {
        "c++ _cpp/m/plain.cpp": 1,
        "c++ _m.cpp": 2,  # One for each Python.
        "nvcc _cpp/m/k.cu": 2,  # One for each major.
        "link pkg._m": 3,
    }


def test_a_new_binding_is_one_new_file(project, tmp_path):
    library = shutil.copytree(cuwheel.__path__[0], tmp_path / "library/cuwheel")
    (library / "_bindings/answering.py").write_text(NEW_ROW)
    project.env = {"PYTHONPATH": library.parent}
    project.write({"_m.cpp": "#define ANSWERING\n" + plain_module()})
    assert project.requirements() == ["answers>=42"]
    assert project.plan()["modules"][0]["binding"] == "answering"
    assert project.build().value() == 42
