"""Whatever happens to the cache or to a build, the worst result is a recompile and a message."""

import os
import random
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cuwheel._engine.jobs import budget_for, default_budget
from cuwheel._engine.store import Store
from support.projects import cuwheel, environment, plain_module, returning

ALL_STEPS = ["c++ _cpp/m.cpp", "c++ _m.cpp", "link pkg._m"]


@pytest.fixture
def cache(project, tmp_path):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": returning(1)})
    project.env["CUWHEEL_CACHE_DIR"] = tmp_path / "cache"
    return tmp_path / "cache/steps-v4"


def entries(cache):
    """Those of the compilers' steps; setuptools' own run may have one too."""
    files = (path for path in (cache / "runs").glob("*/*/*") if path.suffix != ".partial")
    return sorted(path for path in files if b"skeleton.whl" not in path.read_bytes())


def start(project, env=None, **settings):
    command = project.hook_command("build_wheel", project.output_folder(), settings=settings)
    env = environment(project.env | {"TMPDIR": project.root.parent} | (env or {}))
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        command, cwd=project.root, env=env, preexec_fn=heed_interrupts, **streams
    )


def heed_interrupts():
    """A shell starts its background jobs with SIGINT ignored, and their children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def faulty_compiler(project, cases):
    """g++, except that it runs the given shell code in place of compiling the given files."""
    branches = "".join(f"*{name}\\ -o*) {code};; " for name, code in cases.items())
    path = project.root / "compiler"
    path.write_text(f'#!/bin/sh\ncase "$*" in {branches}esac\nexec {shutil.which("g++")} "$@"\n')
    path.chmod(0o755)
    return {"CXX": path}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid_file):
    status = Path(f"/proc/{pid_file.read_text().strip()}/stat")
    try:
        return status.read_text().split()[2] == "Z"
    except OSError:
        return True


@pytest.mark.slow
def test_several_builds_at_once(project, cache):
    builds = [start(project) for _ in range(4)]
    assert [(build.communicate(), build.returncode)[1] for build in builds] == [0] * 4
    after = project.build()
    assert after.ran == []
    assert after.value() == 1


@pytest.mark.slow
def test_kill_9_at_any_moment(project, cache):
    started = time.monotonic()
    expected = project.build().wheel.read_bytes()
    duration, chance = time.monotonic() - started, random.Random(9)
    for _ in range(4):
        shutil.rmtree(cache)
        with start(project) as build:
            time.sleep(duration * chance.uniform(0.4, 1))
            build.kill()
        assert project.build().wheel.read_bytes() == expected


@pytest.mark.slow
def test_damaged_entries_are_rebuilt(project, cache):
    expected = project.build().wheel.read_bytes()
    cut, flipped, swapped = entries(cache)
    swapped.write_bytes(cut.read_bytes())
    cut.write_bytes(cut.read_bytes()[:-10])
    data = bytearray(flipped.read_bytes())
    data[-100] ^= 1
    flipped.write_bytes(data)
    for other in (*cache.glob("*s/*"), cache / "digests", cache / "ledger"):
        if other.is_file():
            other.write_bytes(b"\0junk")
    again = project.build()
    assert again.ran == ALL_STEPS
    assert again.wheel.read_bytes() == expected
    assert again.log.count("a damaged entry") == 1
    assert project.build().ran == []


@pytest.mark.parametrize("cause", ["ENOSPC", "EROFS"])
@pytest.mark.slow
def test_a_cache_that_takes_no_writes(project, cache, tmp_path, cause):
    project.build()
    project.write({"_cpp/m.cpp": returning(2)})
    # Permissions do not bind root, and filling a disk needs one to spare.
    (tmp_path / "sitecustomize.py").write_text(
        "import errno, os, sys\n"
        "def refuse(event, arguments):\n"
        "    if event == 'open' and 'steps-v' in str(arguments[0]) and arguments[2] & os.O_CREAT:\n"
        f"        raise OSError(errno.{cause}, os.strerror(errno.{cause}))\n"
        "sys.addaudithook(refuse)\n"
    )
    search_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    built = project.build({"PYTHONPATH": search_path})
    assert built.value() == 2
    assert built.cached == ["c++ _m.cpp"]
    assert built.log.count("cannot be written") == 1


def test_a_cache_that_cannot_be_made(project, cache):
    cache.parent.write_text("a file")
    built = project.build()
    assert built.value() == 1
    assert "is not used" in built.log


def test_the_cache_is_private(project, cache, monkeypatch, capsys):
    cache.mkdir(parents=True)
    cache.chmod(0o777)
    project.build()
    assert cache.stat().st_mode & 0o777 == 0o700
    name = str(entries(cache)[0].relative_to(cache))
    assert Store(cache.parent, 10**9).read(name) is not None
    monkeypatch.setattr(os, "getuid", lambda: cache.stat().st_uid + 1)
    assert Store(cache.parent, 10**9).read(name) is None
    assert "it belongs to another user" in capsys.readouterr().err


def test_the_least_recently_used_goes_first(tmp_path):
    store = Store(tmp_path, 3900)
    for age, name in enumerate(["runs/used", "runs/old", "runs/recent"]):
        store.write(name, bytes(1000))
        os.utime(store.folder / name, (age, age))
        store.keep_within_limit()
    store.mark_used("runs/used")
    store.write("runs/new", bytes(1000))
    store.keep_within_limit()
    assert sorted(store.newest_in("runs")) == ["runs/new", "runs/recent", "runs/used"]


def test_a_build_keeps_to_the_size_limit(project, cache):
    assert project.build(cache_size="30kB").value() == 1
    assert 0 < sum(path.stat().st_size for path in cache.rglob("*") if path.is_file()) <= 30_000


def test_the_cache_command(project, cache):
    project.build()
    (cache.parent / "toolkits").mkdir()
    assert f"folder  {cache}" in cuwheel("cache", "info", env=project.env).stdout
    cuwheel("cache", "prune", env=project.env)
    assert len(entries(cache)) == 3
    cuwheel("cache", "prune", "--size", "30kB", env=project.env)
    assert len(entries(cache)) < 3
    assert "0 B remain" in cuwheel("cache", "clear", env=project.env).stdout
    assert [path.name for path in cache.parent.iterdir()] == ["toolkits"]


def test_warnings_come_again_on_a_hit(project, cache):
    project.write({"_cpp/m.cpp": '#warning "mind the gap"\n' + returning(1)}).build()
    again = project.build()
    assert again.ran == []
    assert "src/pkg/_cpp/m.cpp:1:2: warning" in again.log


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_stops_the_compilers_and_keeps_finished_work(project, cache, tmp_path, how):
    pid_file = tmp_path / "pid"
    hang = f"[ -e {pid_file} ] || {{ sleep 600 & echo $! > {pid_file}; wait; }}"
    env = faulty_compiler(project, {"_cpp/m.cpp": hang})
    with start(project, env, jobs="2") as build:
        wait_until(lambda: pid_file.exists() and (cache / "runs").exists() and entries(cache))
        build.send_signal(how)
        log = build.communicate(timeout=60)[1]
    assert build.returncode == 130
    assert "Traceback" not in log
    wait_until(lambda: has_ended(pid_file))
    assert list(tmp_path.glob("cuwheel-*")) == []
    assert project.build(env).cached == ["c++ _m.cpp"]


def test_a_failed_step_stops_the_others(project, cache, tmp_path):
    pid_file = tmp_path / "pid"
    cases = {
        "/_m.cpp": f"sleep 600 & echo $! > {pid_file}; wait",
        "_cpp/m.cpp": f"until [ -s {pid_file} ]; do sleep 0.05; done",
    }
    project.write({"_cpp/m.cpp": "int value() { return oops; }\n"})
    log = project.failure(faulty_compiler(project, cases), jobs="2")
    assert "c++ _cpp/m.cpp failed:\nsrc/pkg/_cpp/m.cpp" in log
    wait_until(lambda: has_ended(pid_file))


def test_a_killed_compiler_gets_a_hint_about_memory(project, cache):
    assert "memory" in project.failure(faulty_compiler(project, {"_cpp/m.cpp": "kill -9 $$"}))


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/cpu.max": "max 100000"}, (16, 24)),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 6 * 2**30}, (4, 4)),
        ("0::/", {"memory.max": 2**28}, (1, 1)),
        ("0::/", {"cpu.max": "250000 100000"}, (3, 4)),
        ("4:memory:/x", {"memory/memory.limit_in_bytes": 3 * 2**30}, (2, 2)),
        ("0::/", {"memory.max": 30 * 2**30}, (16, 20)),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, (16, 24)),
    ],
)
def test_jobs_follow_affinity_and_the_container(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    monkeypatch.setattr(os, "sysconf", lambda _: 2**20)
    contents = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{n}": v for n, v in files.items()}
    for name, content in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert default_budget(tmp_path)[:2] == expected


@pytest.mark.parametrize(
    ("variable", "jobs", "expected"),
    [("1", None, 1), (" 3 ", 8, 3), ("64", 8, 8), ("0", 8, 8), ("auto", 8, 8), ("", 8, 8)],
)
def test_max_jobs_lowers_the_number_and_never_raises_it(monkeypatch, variable, jobs, expected):
    monkeypatch.setenv("MAX_JOBS", variable)
    assert budget_for(jobs)[:2] == (expected, expected)


def test_clearing_the_cache_while_it_is_written_harms_neither(tmp_path, capsys):
    writer = Store(tmp_path, 10**9)

    def write():
        # A fixed number: a writer that outruns the clearing would make each clear longer.
        for number in range(5000):
            writer.write(f"runs/{number % 50}/{number}", b"x")

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        while not writing.done():
            Store(tmp_path, 10**9, enabled=False).clear()
        writing.result()
    writer.write("runs/last", b"x")
    assert writer.read("runs/last") == b"x"
    assert capsys.readouterr().err == ""
    assert writer.folder.stat().st_mode & 0o777 == 0o700
