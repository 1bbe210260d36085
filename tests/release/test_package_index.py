"""PyTorch's headers come from the user's index, here a server of the test's own."""

import base64
import io
import os
import random
import re
import threading
import zipfile
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cuwheel._wheels.archive.record import format_hash
from support.environments import without_toolkits
from support.needs import need_module
from support.projects import cuwheel

HEADERS = {f"torch/include/ATen/ops/op{n}.h": f"// {n}\n".encode() * (n % 7) for n in range(300)}
MACHINE = os.uname().machine
LIBRARY = random.Random(0).randbytes(4 * 2**20)


def wheel_bytes(version, altered=None):
    files = {"torch/a.so": LIBRARY, **HEADERS, "torch/lib/b.so": LIBRARY}
    files["torch/version.py"] = f"__version__ = '{version}'\ncuda = '13.0'\n".encode()
    rows = (f"{n},{format_hash('sha256', sha256(c).digest())},\n" for n, c in files.items())
    files[f"torch-{version}.dist-info/RECORD"] = "".join(rows).encode()
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (files | (altered or {})).items():
            if content is not None:
                archive.writestr(name, content)
    return stream.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, status, headers = self.server, 200, {"Content-Type": "text/html"}
        body = server.files.get(self.path.rpartition("/")[2])
        if self.path == "/simple/torch/":
            body = "".join(
                f'<a href="/files/{name}#sha256={server.stated or sha256(content).hexdigest()}"'
                f"{' data-yanked=bad' * (name in server.yanked)}>{name}</a>"
                for name, content in server.files.items()
            ).encode()
        elif body and server.ranges and (wanted := self.headers["Range"]):
            start, end = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", wanted).groups())
            status, headers = 206, {"Content-Range": f"bytes {start}-{end}/{len(body)}"}
            body = body[start : end + 1]
        if self.headers["Authorization"] != f"Basic {base64.b64encode(b'me:p@ss').decode()}":
            status, body = 401, b""
        self.send_response(status if body is not None else 404)
        for name, value in (headers | {"Content-Length": len(body or b"")}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            server.sent.append(len(body or b""))
            self.wfile.write(body or b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def index(tmp_path):
    need_module("unearth")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.sent, server.yanked, server.ranges, server.stated = {}, [], [], True, ""
    server.handle_error = lambda *_: None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    variables = dict.fromkeys(name for name in os.environ if name.startswith("PIP_"))
    variables |= without_toolkits(tmp_path) | {"PIP_CONFIG_FILE": os.devnull, "no_proxy": "*"}
    variables["PIP_INDEX_URL"] = f"http://me:p%40ss@127.0.0.1:{server.server_port}/simple"

    def offer(version, machine=MACHINE, **options):
        name = f"torch-{version}-cp312-cp312-manylinux_2_28_{machine}.whl"
        server.files[name] = wheel_bytes(version, **options)
        return name

    server.offer = offer
    server.install = lambda release, status=0: cuwheel(
        "toolkit", "install", "--torch", release, env=variables, status=status
    )
    yield server
    server.shutdown()


def kept(tmp_path):
    files = (file for top in tmp_path.glob("torch-*") for file in top.glob("torch/**/*.*"))
    return {"torch/" + str(file).rpartition("/torch/")[2]: file.read_bytes() for file in files}


def test_only_the_headers_are_fetched_in_a_few_requests_and_once(index, tmp_path):
    index.yanked.append(index.offer("2.12.0"))
    for version in ("2.12.1", "2.12.2", "2.12.0rc1", "2.13.0"):
        index.offer(version)
    index.offer("2.12.0", machine="s390x")
    assert "PyTorch 2.12.1" in index.install("2.12").stdout
    assert kept(tmp_path) == HEADERS | {"torch/version.py": kept(tmp_path)["torch/version.py"]}
    assert len(index.sent) < 10
    assert sum(index.sent) < len(LIBRARY) / 10
    index.sent.clear()
    index.install("2.12")
    assert index.sent == []


def test_without_ranges_the_whole_wheel_is_checked_against_the_index(index, tmp_path):
    index.ranges, index.stated = False, "0" * 64
    index.offer("2.12.0")
    assert "not the one that the index states" in index.install("2.12", status=1).stderr
    index.stated = ""
    assert "serves no parts" in index.install("2.12").stderr
    assert HEADERS.items() <= kept(tmp_path).items()


@pytest.mark.parametrize(
    "altered",
    [
        {"torch/include/ATen/ops/op5.h": b"other"},
        {"torch/include/new.h": b""},
        {min(HEADERS): None},
    ],
)
def test_a_header_that_differs_from_record_leaves_nothing_behind(index, tmp_path, altered):
    index.offer("2.12.0", altered=altered)
    message = index.install("2.12", status=1).stderr
    assert f"{min(altered)} " in message
    assert "RECORD" in message
    assert "p%40ss" not in message
    assert kept(tmp_path) == {}


def test_a_release_that_the_index_lacks_is_named_with_those_that_it_has(index):
    index.offer("2.12.0")
    assert re.search(r"no PyTorch 2\.14.*\n.*2\.12", index.install("2.14", status=1).stderr)
    assert 'from "2.10" on' in index.install("2.9", status=1).stderr
