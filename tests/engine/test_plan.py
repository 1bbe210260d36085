import json
import re

import pytest

from support.projects import KERNEL, cuwheel, plain_module, returning, run


@pytest.fixture
def planned(project):
    source = '#include "tile.cuh"\n#include <cuda_runtime_api.h>\n' + returning("TILE", "tile")
    project.write({"_m.cpp": plain_module(), "_cpp/m/k.cu": KERNEL, "_cpp/m/t.cpp": source})
    project.write({"_include/tile.cuh": "#define TILE 1\n"})
    return project.configure("[tool.cuwheel]\ncuda = 13\narchs = '75'")


def reasons(plan):
    return {step["step"]: step["reason"] for step in plan["steps"] if not step["cached"]}


def test_the_plan_says_what_would_rerun_and_why(planned, cuda13):
    built = planned.build()
    assert re.findall(r"^\[(\d)/4\]", built.log, re.M) == list("1234")
    assert f"{len(built.ran)} steps run, {len(built.cached)} cached" in built.log
    plan = planned.plan()
    sources = ["src/pkg/_m.cpp", "src/pkg/_cpp/m/k.cu", "src/pkg/_cpp/m/t.cpp"]
    assert plan["modules"] == [{"name": "pkg._m", "binding": "c-api", "sources": sources}]
    assert plan["archs"] == ["sm_75"]
    assert reasons(plan) == {}
    assert "compute_86" in reasons(planned.plan("-C", "archs=86"))["nvcc _cpp/m/k.cu"]

    planned.write({"_cpp/tile.cuh": "#define TILE 2\n"})
    assert reasons(planned.plan())["c++ _cpp/m/t.cpp"] == "src/pkg/_cpp/tile.cuh is new"

    planned.write({"_cpp/tile.cuh": None, "_include/tile.cuh": "#define TILE 3\n"})
    assert cuwheel("plan", cwd=planned.root).stdout.endswith(
        "2 of 4 steps would run\n"
        "  c++ _cpp/m/t.cpp: src/pkg/_include/tile.cuh changed\n"
        "  link pkg._m: after c++ _cpp/m/t.cpp\n"
    )
    assert planned.build().ran == ["c++ _cpp/m/t.cpp", "link pkg._m"]


def test_every_entry_of_compile_commands_compiles(planned, cuda13):
    planned.plan("--compile-commands")
    commands = json.loads((planned.root / "compile_commands.json").read_text())
    assert [entry["file"].rpartition("/")[2] for entry in commands] == ["_m.cpp", "k.cu", "t.cpp"]
    for entry in commands:
        run(*entry["arguments"], "-o", planned.root / "x.o", cwd=entry["directory"])
