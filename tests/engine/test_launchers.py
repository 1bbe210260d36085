"""Steps that miss go through real ccache and distcc servers on loopback."""

import contextlib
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
        assert (hits["cache_miss"], second.wheel.read_bytes()) == ("0", first.wheel.read_bytes())

        host_half = SOURCES["_include/d.h"].replace("D 1", "D 2")
        machines[1].write({"_cpp/v.h": "#define V 20\n", "_include/d.h": host_half})
        assert machines[1].build().value() == 22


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
