"""After each of many random edits, a warm cache gives the very binaries that no cache gives.

RANDOM_EDITS=1000 makes a longer run.
"""

import os
import random
import shutil
import time

import pytest

from cuwheel.errors import CuwheelError
from support.in_process import planned
from support.projects import run

NAMES = ["p.h", "q.h", "sub/r.h", "odd name #1.h", "größe,=.h", "no_ending"]
VARIABLES = ["CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH", "CPPFLAGS", "LIBRARY_PATH", "BONUS"]
ENTRY = 'extern "C" [[gnu::visibility("default")]] long PyInit__m() { return 0; }\n'
EMBEDDED = 'asm(".data\\n.incbin \\"../embedded.bin\\"\\n.text");\n'


def source(function, opening, closing):
    """Whichever header each name leads to, and whether there is one, shows in the result."""
    names = [f"{opening}{name}{closing}" for name in NAMES]
    terms = "".join(f"#if __has_include({n})\n#include {n}\n#endif\n" for n in names)
    return f"int {function}(void) {{ return FROM_FILE + FROM_SCRIPT\n{terms}; }}\n"


class World:
    """A project, with folders outside it, links, variables, a response file and a library."""

    def __init__(self, project, monkeypatch, seed):
        self.project, self.patch, self.chance = project, monkeypatch, random.Random(seed)
        self.top = top = project.root.parent
        inside = [project.package / name for name in ("", "_cpp", "_cpp/m", "_include")]
        outside = ["beside", "usr/src/app", "site-packages/x", "one", "two", "by variable"]
        self.places = [*inside, *(top / name for name in outside)]
        self.endings = [".h"]
        for place in self.places:
            place.mkdir(parents=True, exist_ok=True)
        (top / "current").symlink_to("one")
        folders = ["../beside", f"{top}/usr/src/app", f"{top}/site-packages/x", "../current"]
        project.configure(f"""
            [tool.cuwheel]
            archs = "75"
            include-dirs = {folders}
            library-dirs = ["../current"]
            cxx-flags = ["@outer.txt", "-O0"]
            link-flags = ["-Wl,-u,archived", "-larchived", "-L../beside"]
        """)
        project.write({"_m.cpp": ENTRY + EMBEDDED, "/outer.txt": "-DFROM_SCRIPT=0 @../inner.txt"})
        project.write({"_cpp/m/a.cpp": source("a", '"', '"'), "_cpp/m/b.c": source("b", "<", ">")})
        self.response_file()
        self.embedded_file()
        self.library(top / "beside")

    def edit(self):
        edits = [self.write] * 4 + [self.delete, self.link, self.twin, self.backdate, self.swap]
        edits += [self.retarget, self.variable, self.variable, self.folder, self.wrapper]
        edits += [self.response_file, self.embedded_file, self.library]
        edit = self.chance.choice(edits)
        edit()
        time.sleep(0.01)  # Or the step would start in the edit's clock tick, and not be kept.
        return edit.__name__

    def number(self):
        return self.chance.randint(1, 3)  # Few, so that earlier states come back.

    def slot(self):
        path = self.chance.choice(self.places) / self.chance.choice(self.names)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        return path

    names = NAMES

    def text(self, path):
        if path.suffix == ".pxi":
            return f"total += {self.number()}\n"
        return f"#pragma once\n+ {self.number()}\n"

    def existing(self):
        paths = [place / name for place in self.places for name in self.names]
        return self.chance.choice([path for path in paths if path.is_file()] or [self.write()])

    def write(self):
        path = self.slot()
        path.write_text(self.text(path))
        return path

    def delete(self):
        self.existing().unlink()

    def link(self):
        target, path = self.existing(), self.slot()
        if path != target and path.suffix == target.suffix:
            path.symlink_to(target)

    def twin(self):
        original = self.existing()
        content, status, path = original.read_bytes(), original.stat(), self.slot()
        if path.suffix == original.suffix:
            path.write_bytes(content)
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def backdate(self):
        path = self.existing()
        path.write_text(self.text(path))
        os.utime(path, (1e9, 1e9 + self.number()))

    def swap(self):
        one, two, aside = self.top / "one", self.top / "two", self.top / "aside"
        for old, new in ((one, aside), (two, one), (aside, two)):
            old.rename(new)

    def retarget(self):
        (self.top / "current").unlink()
        (self.top / "current").symlink_to(self.chance.choice(["one", "two", "nowhere"]))

    def folder(self):
        shutil.rmtree(self.chance.choice(self.places) / "sub", ignore_errors=True)

    def variable(self):
        name, folder = self.chance.choice(VARIABLES), self.chance.choice(self.places[-3:])
        values = {"CPPFLAGS": f"-MMD -isystem '{folder}'", "BONUS": str(self.number())}
        if self.chance.random() < 0.6:
            self.patch.setenv(name, values.get(name, str(folder)))
        else:
            self.patch.delenv(name, raising=False)

    def wrapper(self):
        path = self.top / "wrapper"
        flag = f'-UFROM_SCRIPT "-DFROM_SCRIPT=${{BONUS:-0}}+{self.number()}"'
        path.write_text(f'#!/bin/sh\nexec gcc "$@" {flag}\n')
        path.chmod(0o755)
        self.patch.setenv("CC", self.chance.choice([str(path), "gcc"]))

    def response_file(self):
        (self.top / "inner.txt").write_text(f"-DFROM_FILE={self.number()}")

    def embedded_file(self):
        (self.top / "embedded.bin").write_bytes(bytes([self.number()]))

    def library(self, place=None):
        place = place or self.chance.choice([self.top / "beside", *self.places[-3:]])
        (place / "v.c").write_text(f"int archived = {self.number()};")
        run("gcc", "-c", "v.c", cwd=place)
        (place / "libarchived.a").unlink(missing_ok=True)
        run("ar", self.chance.choice(["rcsD", "rcsDT"]), "libarchived.a", "v.o", cwd=place)

    def build(self, **settings):
        """Return the binaries, or the error; and how many steps came from the cache."""
        try:
            with planned(self.project, **settings) as build:
                outcomes = build.engine.run(build.plan, quiet=True)
                files = {name: path.read_bytes() for name, path in build.finish(outcomes).items()}
                return files, sum(outcome.cached for outcome in outcomes.values())
        except CuwheelError:
            return None, 0


def assert_never_stale(world, edits):
    stale, hits, distinct = [], 0, set()
    for number in range(edits):
        edit = world.edit()
        (warm, cached), (cold, _) = world.build(), world.build(cache="off")
        stale += [f"{number}: {edit}"] if warm != cold else []
        hits += cached
        distinct.add(cold and tuple(cold.values()))
    print(f"{edits} edits: {len(stale)} stale, {hits} steps cached, {len(distinct)} results")
    assert stale == []
    # Or the test would pass with a cache that keeps nothing, or with edits that change nothing.
    assert hits >= edits / 2
    assert len(distinct) >= edits / 6


@pytest.mark.slow
def test_c_and_cpp(project, monkeypatch):
    edits = int(os.environ.get("RANDOM_EDITS", 30))
    assert_never_stale(World(project, monkeypatch, seed=1), edits)


@pytest.mark.slow
def test_cython_and_cuda(project, monkeypatch, cuda13):
    world = World(project, monkeypatch, seed=2)
    world.names = [*NAMES[:3], "term.pxi", "term.pxi"]
    device = source("on_device", '"', '"').replace("int ", "__device__ int ", 1)
    kernel = "__global__ void k(int* out) { *out = on_device(); }\n"
    pyx = '# distutils: language = c\ntotal = 0\ninclude "term.pxi"\n'
    project.write({"_cpp/m/k.cu": device + kernel, "_c.pyx": pyx, "/src/term.pxi": ""})
    world.places.append(project.root / "src")
    assert_never_stale(world, int(os.environ.get("RANDOM_EDITS", 120)) // 10)
