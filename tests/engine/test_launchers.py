"""Steps that miss go through real ccache and distcc servers on loopback."""

import contextlib
import json
import re
import socket
import subprocess
import time

import pytest

from support.needs import need_program
from support.projects import Project, plain_module, returning, run

SOURCES = {
    "_m.cpp": plain_module(),
    "_cpp/m/host.cpp": '#include "v.h"\nint device();\n' + returning("V + device()"),
    "_cpp/m/device.cu": '#include "d.h"\n__global__ void k() {}\n' + returning("D", "device"),
    "_include/v.h": "#define V 10\n",
    "_include/d.h": "#ifdef __CUDA_ARCH__\n#define D 0\n#else\n#define D 1\n#endif\n",
}


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def serving(port, *command):
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL) as server:
        try:
            for _ in range(200):
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield
        finally:
            server.terminate()


@pytest.mark.slow
def test_ccache_with_redis_serves_a_second_machine_and_is_never_stale(tmp_path, port, cuda13):
    need_program("ccache")
    redis = [need_program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    machines = [Project(tmp_path / name / "checkout").write(SOURCES) for name in ("one", "two")]
    with serving(port, *redis):
        for machine in machines:
            machine.env = {
                "CUWHEEL_CACHE_DIR": machine.root.parent / "cuwheel",
                "CUWHEEL_LAUNCHER": "ccache",
                "CUWHEEL_ARCHS": "75,80",
                "CCACHE_DIR": machine.root.parent / "ccache",
                "CCACHE_REMOTE_STORAGE": f"redis://127.0.0.1:{port}",
            }
        first, second = (machine.build() for machine in machines)
        counters = run("ccache", "--print-stats", env=machines[1].env).stdout
        hits = dict(line.split() for line in counters.splitlines())
        assert int(hits["direct_cache_hit"]) + int(hits["preprocessed_cache_hit"]) == 3
        assert hits["cache_miss"] == "0"
        assert second.wheel.read_bytes() == first.wheel.read_bytes()

        host_half = SOURCES["_include/d.h"].replace("D 1", "D 2")
        machines[1].write({"_cpp/v.h": "#define V 20\n", "_include/d.h": host_half})
        assert machines[1].build().value() == 22


@pytest.mark.slow
def test_a_distcc_daemon_compiles_the_cpp(project, tmp_path, port, cuda13):
    need_program("distcc")
    daemon = [need_program("distccd"), "--daemon", "--no-detach", "--listen", "127.0.0.1"]
    daemon += ["--port", port, "--allow", "127.0.0.1", "--enable-tcp-insecure", "--jobs", "2"]
    env = {
        "DISTCC_HOSTS": f"127.0.0.1:{port}",
        "DISTCC_DIR": tmp_path,
        "DISTCC_FALLBACK": "0",  # So that nothing but the daemon can have compiled it.
        "CUWHEEL_CACHE": "off",
    }
    project.write(SOURCES)
    with serving(port, *daemon):
        assert project.build(env, launcher="distcc", archs="75").value() == 11
    assert "failed to distribute" in project.failure(env, launcher="distcc", archs="75")


def test_a_missing_launcher_is_named(project):
    project.write({"_m.cpp": plain_module()})
    assert "the launcher no-such-cache was not found" in project.failure(launcher="no-such-cache")


@pytest.mark.slow
def test_sccache_serves_again_is_never_stale_and_its_server_lives_on(
    project, tmp_path, port, cuda13
):
    sccache = need_program("sccache")
    project.env = {"SCCACHE_DIR": tmp_path / "sccache", "SCCACHE_SERVER_PORT": port}
    project.env |= {"CUWHEEL_LAUNCHER": "sccache", "CUWHEEL_ARCHS": "75"}
    project.write(SOURCES)
    try:
        assert [project.build(cache="off").value() for _ in range(2)] == [11, 11]
        report = run(sccache, "--show-stats", "--stats-format=json", env=project.env).stdout
        assert sum(json.loads(report)["stats"]["cache_hits"]["counts"].values()) == 2
        assert project.write({"_cpp/v.h": "#define V 20\n"}).build().value() == 21
        assert project.build().ran == []
        (tmp_path / "later.c").write_text("int later;")
        run(sccache, "gcc", "-c", "later.c", cwd=tmp_path, env=project.env)
    finally:
        run(sccache, "--stop-server", env=project.env)


@pytest.mark.slow
def test_ccache_hides_neither_nvccs_variables_nor_what_the_assembler_reads(
    project, tmp_path, cuda13
):
    need_program("ccache")
    project.env = {"CCACHE_DIR": tmp_path / "ccache", "CUWHEEL_LAUNCHER": "ccache"}
    embedded = 'asm(".data\\n.local byte\\nbyte: .incbin \\"byte.bin\\"\\n.text");\n'
    embedded += 'extern "C" [[gnu::visibility("hidden")]] char byte;\n' + returning("byte")
    kernel = "__global__ void k(int* x) { for (int i = 0; i < 4; i++) x[i] += i; }"
    project.write({"_m.cpp": plain_module(), "_cpp/m/e.cpp": embedded, "_cpp/m/k.cu": kernel})
    first = project.write({"/byte.bin": b"\x01"}).build(archs="75")
    other = project.build({"OCG_FLAGS": "-O0"}, archs="75")
    assert other.binary().read_bytes() != first.binary().read_bytes()
    assert project.write({"/byte.bin": b"\x02"}).build(archs="75").value() == 2


def test_ccache_hides_no_new_profile(project, tmp_path):
    need_program("ccache")
    project.env = {"CCACHE_DIR": tmp_path / "ccache", "CUWHEEL_LAUNCHER": "ccache"}
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": returning(1), "/profiles/README": ""})
    log = project.build(cxx_flags="-fprofile-use=profiles").log
    wanted = re.search(r"'(\S*_m\.cpp\S*\.gcda)' profile count data file not found", log)[1]
    project.write({f"/profiles/{wanted.partition('profiles/')[2].lstrip('/')}": "damaged"})
    assert "c++ _m.cpp" in project.build(cxx_flags="-fprofile-use=profiles").ran
