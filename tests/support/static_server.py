"""A static web server on loopback, and installers that know no other index than the given ones."""

import contextlib
import functools
import http.server
import os
import random
import sys
import threading

from support.projects import run

# A module that packs to 30 kB, for a wheel past a limit that a stub stays under.
NOISE = f"# {random.Random(1).randbytes(30_000).hex()}\n"


class _Handler(http.server.SimpleHTTPRequestHandler):
    def log_request(self, *_):
        self.server.requests.append(self.path)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(folder):
    """Yield the server, with its `url` and the paths of all its `requests`."""
    folder.mkdir(parents=True, exist_ok=True)
    handler = functools.partial(_Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}).start()
        try:
            yield server
        finally:
            server.shutdown()


def install(installer, index, target, *arguments, status=0):
    """Install into a folder with pip or uv."""
    unset = {name: None for name in os.environ if name.startswith(("PIP_", "UV_"))}
    variables = unset | {"PIP_CONFIG_FILE": os.devnull, "UV_NO_CONFIG": 1, "NO_PROXY": "127.0.0.1"}
    start = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-cache-dir",
        "--disable-pip-version-check",
    ]
    if installer == "uv":
        start = [
            sys.executable,
            "-m",
            "uv",
            "pip",
            "install",
            "--no-cache",
            "--python",
            sys.executable,
        ]
    command = [*start, "--index-url", index, "--target", target, *arguments]
    return run(*command, env=variables, status=status)


def packaging_wheel(folder):
    """Download what a stub needs in order to build, for a stand-in of PyPI."""
    run(sys.executable, "-m", "pip", "download", "--no-deps", "packaging", "--dest", folder)
    return next(folder.glob("packaging-*.whl"))
