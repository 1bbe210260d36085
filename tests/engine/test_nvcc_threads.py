"""Real nvcc, with the threads that the engine gives it."""

import os
import re
import time

import pytest

from cuwheel._build.slowest_steps import slowest_steps
from cuwheel._engine.cache import StepCache
from cuwheel._engine.processes import Processes
from support.in_process import planned
from support.projects import plain_module

SOURCE = """\
#if __CUDA_ARCH__ == 750
#include "turing.h"
#elif __CUDA_ARCH__ == 800
#include "ampere.h"
#else
#define VALUE 0
#endif
namespace { __global__ void fill(int* out) { *out = VALUE; } }
int value() { fill<<<1, 1>>>(nullptr); return 1; }
"""


@pytest.fixture
def project(project):
    headers = {"_cpp/turing.h": "#define VALUE 75\n", "_cpp/ampere.h": "#define VALUE 80\n"}
    return project.write({"_m.cpp": plain_module(), "_cpp/m.cu": SOURCE, **headers})


def nvcc_step(build):
    return next(step for step in build.plan.steps.values() if step.tool == "nvcc")


@pytest.mark.slow
@pytest.mark.parametrize(("major", "rdc"), [("12", "true"), ("13", "false")])
def test_threads_change_neither_the_object_nor_what_it_is_known_to_depend_on(
    project, tmp_path, monkeypatch, request, major, rdc
):
    request.getfixturevalue(f"cuda{major}")
    start, keep, flags, kept = Processes.start, StepCache.keep, [], []

    def starting(processes, command, variables, **streams):
        if "src/pkg/_cpp/m.cu" in command:
            flags.append(variables["NVCC_APPEND_FLAGS"].partition("--time")[0])
        return start(processes, command, variables, **streams)

    def keeping(cache, step, *arguments):
        name = keep(cache, step, *arguments)
        if step.tool == "nvcc":
            kept.append(cache.load(name))
        return name

    monkeypatch.setattr(Processes, "start", starting)
    monkeypatch.setattr(StepCache, "keep", keeping)
    time.sleep(0.02)  # A step that starts in the tick of an edit is not kept.
    for jobs in ("1", "4"):
        monkeypatch.setenv("CUWHEEL_CACHE_DIR", str(tmp_path / jobs))
        with planned(project, cuda=major, rdc=rdc, archs="75,80+PTX", jobs=jobs) as build:
            build.engine.run_together(build.plans)
    alone, threaded = kept
    assert flags == ["", "--threads=2 "]
    assert threaded.facts["answers"] == alone.facts["answers"]
    assert sorted(threaded.facts["files_read"]) == sorted(alone.facts["files_read"])
    assert {"src/pkg/_cpp/turing.h", "src/pkg/_cpp/ampere.h"} <= {*threaded.facts["files_read"]}
    assert threaded.name == alone.name
    assert bytes(threaded.payload) == bytes(alone.payload)


@pytest.mark.parametrize(
    ("flags", "variable", "threads"),
    [
        ("-O3", "", None),
        ("--threads 2", "", 2),
        ("--threads=1", "", 1),
        ("-t4", "", 4),
        ("-t 0", "", os.cpu_count()),
        ("-t=2", "--threads 3", 3),
        ("--options-file=flags", "", 1),
    ],
)
def test_a_users_own_threads_are_respected(project, monkeypatch, cuda13, flags, variable, threads):
    monkeypatch.setenv("NVCC_APPEND_FLAGS", variable)
    with planned(project, archs="75,80,90+PTX", **{"nvcc-flags": flags}) as build:
        step = nvcc_step(build)
    assert step.parts == 3
    assert step.threads == threads
    assert flags in " ".join(step.command)


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ('#include "absent.h"\n', "absent.h: No such file"),
        pytest.param(
            "int host();\n__global__ void k() { host(); }\n",
            "calling a __host__ function",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["preprocessor", "device code"],
)
def test_an_error_that_every_thread_meets_is_shown_once(project, cuda13, source, error):
    log = project.write({"_cpp/m.cu": source}).failure(archs="75,80,90", jobs="4")
    assert log.count(error) == 1
    assert log.count("Could not open") == 0


@pytest.mark.slow
def test_a_compile_that_is_killed_with_threads_runs_again_without(project, cuda13):
    killing = 'case "$NVCC_APPEND_FLAGS" in *--threads*) kill -9 $$;; esac'
    project.write({"/compiler": f'#!/bin/sh\n{killing}\nexec g++ "$@"\n'})
    (project.root / "compiler").chmod(0o755)
    built = project.build({"CXX": project.root / "compiler"}, archs="75,80", jobs="4")
    assert "`nvcc _cpp/m.cu` was killed; trying again" in built.log
    assert built.value() == 1


def test_the_slowest_step_is_named_with_what_its_time_went_into(project, cuda13):
    with planned(project, archs="75,80", cache="off") as build:
        lines = slowest_steps(build.plans, build.engine.run_together(build.plans))
    assert len(lines) == len(build.plan.steps)
    (line,) = [line for line in lines if " s  nvcc _cpp/m.cu (" in line]
    shares = dict(re.findall(r"(\w[\w+ ]+) (\d+)%", line))
    assert {"preprocessor", "cudafe++", "cicc"} <= shares.keys()
    assert 85 < sum(map(int, shares.values())) < 103
    assert int(re.search(r"(\d+) files read", line)[1]) > 50
