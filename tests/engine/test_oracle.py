"""Real builds under strace: every file that a tool opens or probes must be in its step's key.

The recorder hears of calls to libc. strace sees what reaches the kernel, and so checks it.
"""

import codecs
import os
import re
import threading
from collections import defaultdict
from pathlib import Path

import pytest

from cuwheel._cli.main import main
from cuwheel._engine.cache import StepCache
from cuwheel._engine.execution import Execution
from cuwheel._engine.processes import Processes
from support.in_process import planned
from support.needs import need_module, need_program
from support.projects import KERNEL, PYX, REPOSITORY, plain_module, returning, run

TEXT = r"(?:\\x[0-9a-f]{2})*"
CALL = re.compile(rf'^(\d+) +(\w+)\((?:\w+<({TEXT})>, )?"({TEXT})"(.*)', re.M)
# No input of a build: the kernel's own folders, and the time zone of a clock that is not used.
NO_INPUT = re.compile(r"/(proc|sys|dev)(/|$)|/memfd:|/usr/share/zoneinfo/|/etc/localtime")
KERNELS = "__global__ void k(int* out) { *out = 1; }\n"


class Oracle:
    """Runs each program of a step under strace, and compares when the step is kept."""

    def __init__(self, folder, patch):
        self.strace, self.folder = need_program("strace"), folder
        self.logs, self.missed, self.checked = defaultdict(list), {}, defaultdict(int)
        current = threading.local()
        perform, start, keep = Execution.perform, Processes.start, StepCache.keep

        def performing(execution, step, threads):
            current.step, current.stage = step, execution.plan.stage
            self.missed[step.title] = ["it was not cached"]
            return perform(execution, step, threads)

        def starting(processes, command, variables, **streams):
            return start(processes, self.traced(current.step, command, variables), {}, **streams)

        def keeping(cache, step, *arguments):
            name = keep(cache, step, *arguments)
            self.compare(step, current.stage, cache.load(name).facts["answers"])
            return name

        patch.setattr(Execution, "perform", performing)
        patch.setattr(Processes, "start", starting)
        patch.setattr(StepCache, "keep", keeping)

    def traced(self, step, command, variables):
        log = self.folder / f"strace-{os.urandom(4).hex()}"
        self.logs[step.name].append(log)
        options = ["-f", "-qq", "-y", "-xx", "--seccomp-bpf", "-e", "trace=%file", "-o", str(log)]
        program = command[0] if "/" in command[0] else need_program(command[0])
        settings = [f"-E{name}={value}" for name, value in variables.items()]
        return [self.strace, *options, *settings, program, *command[1:]]

    def compare(self, step, stage, answers):
        def real(name):
            return Path(os.path.realpath(stage.path(name)))

        present = set(map(real, answers["file"]))
        absent = {real(at + leaf) for at, leaves in answers["absent"].items() for leaf in leaves}
        # To reach a name, every folder above it must be there.
        covered = present | absent | {above for each in present | absent for above in each.parents}
        covered |= {real(subject.partition("\0")[0]) for subject in answers["listing"]}
        covered.update(real(step.name).parents)
        touched, written = set(), set()
        for log in self.logs.pop(step.name, ()):
            for _, call, folder, name, rest in CALL.findall(log.read_text()):
                name = os.path.join(unescaped(folder), unescaped(name)) if name else "/proc"
                name = name.replace("/proc/self/cwd", ".")
                # realpath asks each folder on its way whether it is a link.
                on_the_way = call == "readlink" and "EINVAL" in rest
                if call != "getcwd" and not on_the_way and not NO_INPUT.match(name):
                    path = real(name)
                    creates = "O_CREAT" in rest or call.startswith(("mkdir", "rename"))
                    (written if creates else touched).add(path)
        scratch = (str(real(step.name)), str(real(stage.tools_temporary)))
        self.checked[step.tool] += len(touched)
        self.missed[step.title] = sorted(
            str(path)
            for path in touched - covered - written - set(map(real, step.optional_outputs))
            if absent.isdisjoint(path.parents)
            and not is_the_loaders(path, answers["library"])
            and not NO_INPUT.match(str(path))
            and not str(path).startswith(scratch)
            and not path.name.startswith("ld-linux")  # The recorder's own need, as an auditor.
            and "__pycache__" not in path.parts  # Its source is what counts.
        )

    def assert_all_covered(self, *tools):
        missed = [f"{title}: {path}" for title, paths in self.missed.items() for path in paths]
        assert not missed, "\n".join(missed)
        assert {tool for tool, count in self.checked.items() if count > 10} == set(tools)


def is_the_loaders(path, libraries):
    """Whether the loader's search for one of these libraries explains a look at a path."""
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    is_on_path = any(path.is_relative_to(os.path.realpath(folder)) for folder in folders)
    is_a_folder = not path.is_file() and ".so" not in path.name
    is_searched = is_on_path and (path.name in libraries or is_a_folder)
    return bool(libraries) and (is_searched or path == Path("/etc/ld.so.cache"))


def unescaped(text):
    return os.fsdecode(codecs.escape_decode(text)[0])


@pytest.fixture
def oracle(tmp_path, monkeypatch):
    monkeypatch.setenv("CUWHEEL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CUWHEEL_ARCHS", "75")
    # In a folder of their own, since a log that appears in one that gold lists is a change to it.
    (tmp_path / "logs").mkdir()
    return Oracle(tmp_path / "logs", monkeypatch)


def build(project, **settings):
    with planned(project, **settings) as planned_build:
        planned_build.engine.run_together(planned_build.plans)


def odd_host_project(project):
    """It has links, outside folders, odd names, a response file, .incbin and a thin archive."""
    top = project.root.parent
    embedded = 'asm(".data\\n.incbin \\"../data.bin\\"\\n.text");\n'
    asking = '#include <vector>\n#include "größe #1.h"\n#if __has_include(<no/such.h>)\n#endif\n'
    project.write({"_m.cpp": plain_module(), "_cpp/m/a.cpp": asking + embedded + returning("V")})
    project.write({"_cpp/m/b.c": "#include <stdio.h>\n", "version": "1.0", "/../data.bin": "x"})
    project.write({"/../real/größe #1.h": "#define V 1\n", "/flags": "-I../link", "/../v.c": ""})
    (top / "link").symlink_to("real")
    run("gcc", "-c", "v.c", cwd=top)
    run("ar", "rcsT", "libv.a", "v.o", cwd=top)
    return {"cxx-flags": "@flags", "libraries": "v,m", "library-dirs": str(top)}


@pytest.mark.parametrize(
    "variables",
    [
        {},
        pytest.param({"CC": "clang"}, marks=pytest.mark.slow),
        pytest.param({"LDFLAGS": "-fuse-ld=gold", "CXXFLAGS": "-g -pipe"}, marks=pytest.mark.slow),
        pytest.param({"CXXFLAGS": "-flto -march=native", "CXX": "./wrap"}, marks=pytest.mark.slow),
    ],
    ids=["gcc", "clang", "gold", "a wrapper and LTO"],
)
def test_c_cpp_and_links(project, oracle, monkeypatch, variables):
    need_program(variables.get("CC", "gcc"))
    settings = odd_host_project(project)
    wrapper = '#!/bin/bash\n: ~root "$(id -gn)"\n[ -e /etc/nothing ] || exec g++ "$@"\n'
    project.write({"/wrap": wrapper})
    monkeypatch.delenv("SHELL", raising=False)  # Then bash looks up its user.
    (project.root / "wrap").chmod(0o755)
    monkeypatch.chdir(project.root)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    build(project, **settings)
    oracle.assert_all_covered("cc", "c++", "link")


@pytest.mark.slow
def test_cython(project, oracle, tmp_path):
    pyx = 'from k cimport V\ninclude "../../../more.pxi"\nfrom libcpp.vector cimport vector\n' + PYX
    project.write({"_m.pyx": pyx, "_cpp/m.cpp": returning(1), "/../more.pxi": "cdef int[:] view"})
    project.write({"/../pxds/k.pxd": "cdef enum:\n    V = 1\n"})
    build(project, **{"include-dirs": str(tmp_path / "pxds"), "cxx-flags": "-O0"})
    oracle.assert_all_covered("cython", "c++", "link")


@pytest.mark.slow
@pytest.mark.parametrize("major", ["12", "13"])
def test_nvcc_with_the_device_link_and_a_kernel_module(project, oracle, cuda12, cuda13, major):
    project.write({"_m.cpp": plain_module(), "_cpp/m/a.cu": KERNEL, "_cpp/m/b.cu": KERNELS})
    project.write({"_k.cu": KERNELS, "/options": "-lineinfo"})
    build(project, cuda=major, rdc="true", **{"nvcc-flags": "--options-file=options"})
    oracle.assert_all_covered("nvcc", "device link", "cc", "c++", "link")


@pytest.mark.slow
def test_nvcc_with_threads(project, oracle, cuda13):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    build(project, archs="75,80", jobs="4")
    oracle.assert_all_covered("nvcc", "c++", "link")


@pytest.mark.slow
def test_pytorch_sources_and_their_export(oracle, tmp_path, cuda13, capfd):
    need_module("torch")
    # The stable ABI's headers take a third of the time, and the same tools read them.
    (source,) = (REPOSITORY / "tests/hub/sources/stable").glob("*.cu")
    words = [source, "--cpp", source.with_name("torch_binding.cpp"), "-o", tmp_path, "--build"]
    main(["export", *map(str, words), "--name", "one", "--repo-id", "a/b", "--archs", "75"])
    assert capfd.readouterr().err.count("warning") == 1  # These sources call for one, on a schema.
    weakened = ["objcopy"] if "objcopy" in oracle.checked else []  # With a CPU build of PyTorch.
    oracle.assert_all_covered("nvcc", "c++", "link", *weakened)


def test_the_oracle_sees_a_read_that_goes_around_libc(project, oracle, tmp_path, monkeypatch):
    (tmp_path / "sly.c").write_text(f"""
        #include <sys/syscall.h>
        #include <unistd.h>
        int main(int count, char** words) {{
            syscall(SYS_openat, 0, "{tmp_path}/secret", 0);
            return execvp(words[0] = "g++", words);
        }}
    """)
    run("gcc", tmp_path / "sly.c", "-o", tmp_path / "sly")
    monkeypatch.setenv("CXX", str(tmp_path / "sly"))
    build(project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": returning(1)}))
    assert oracle.missed["c++ _m.cpp"] == [f"{tmp_path}/secret"]
