"""A server on this machine that stands in for a package index, a conda mirror or a proxy."""

import base64
import io
import json
import os
import re
import ssl
import tarfile
import threading
import zipfile
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from cuwheel._wheelfile.record import format_hash
from support.needs import need_program
from support.projects import run

_SETTINGS = re.compile(r"(PIP|CONDA|MAMBA|PIXI|RATTLER|XDG|SSL)\w*|\w+_(PROXY|CA_BUNDLE)", re.I)


class Mirror(ThreadingHTTPServer):
    """Serves ``files`` by the end of their path. A page of /simple/ lists a project's wheels."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"
        self.files, self.asked, self.sent, self.yanked = {}, [], [], []
        self.faults = {}
        """For a part of a path, the next answers: a status, "cut" or "stall"."""
        self.user, self.query, self.stated, self.ranges = "", "", "", True
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass

    def use_tls(self, folder, is_ca=False, asks_clients=False):
        """Return the certificate that a client must trust. Its key.pem lies beside it."""
        key, certificate = folder / "key.pem", folder / "certificate.pem"
        kind = "TRUE" if is_ca else "FALSE"
        options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        options += f" -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:{kind}"
        run(need_program("openssl"), *options.split(), "-keyout", key, "-out", certificate)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        if asks_clients:
            context.load_verify_locations(certificate)
            context.verify_mode = ssl.CERT_REQUIRED
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"https://{self.address}"
        return certificate

    def page(self, project):
        links = []
        for name, content in self.files.items():
            if name.startswith(f"{project}-"):
                target = f"/files/{name}{self.query}#sha256={self.stated or _digest(content)}"
                yanked = " data-yanked=bad" if name in self.yanked else ""
                links.append(f'<a href="{target}"{yanked}>{name}</a>')
        return "".join(links).encode() or None

    def offer_conda_package(self, name):
        record = {"name": name, "version": "7", "build": "0", "build_number": 0, "subdir": "noarch"}
        files = {"info/index.json": json.dumps(record), "info/files": name, name: "mirrored"}
        stream = io.BytesIO()
        with tarfile.open(fileobj=stream, mode="w:bz2") as package:
            for path, text in files.items():
                member = tarfile.TarInfo(path)
                member.size = len(text)
                package.addfile(member, io.BytesIO(text.encode()))
        file = f"{name}-7-0.tar.bz2"
        packages = {file: record | {"sha256": _digest(stream.getvalue())}}
        self.files[file] = stream.getvalue()
        self.files["noarch/repodata.json"] = json.dumps({"packages": packages}).encode()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror, path = self.server, unquote(urlsplit(self.path).path)
        mirror.asked.append(self.path)
        fault = next((x.pop(0) for part, x in mirror.faults.items() if x and part in path), None)
        expected = f"Basic {base64.b64encode(mirror.user.encode()).decode()}"
        if mirror.user and self.headers["Authorization"] != expected:
            fault = 401
        if isinstance(fault, int):
            return self.answer(fault)
        if "/simple/" in path:
            project = path.partition("/simple/")[2].rstrip("/")
            body = mirror.page(project) if project else b"The projects"
        else:
            body = next((x for name, x in mirror.files.items() if path.endswith(f"/{name}")), None)
        if body is None:
            return self.answer(404)
        if not (mirror.ranges and self.headers["Range"]):
            return self.answer(200, body, fault)
        start, end = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"]).groups())
        return self.answer(206, body[start : end + 1], fault, f"bytes {start}-{end}/{len(body)}")

    do_HEAD = do_GET

    def do_CONNECT(self):
        self.server.asked.append(self.path)
        self.answer(403)

    def answer(self, status, body=b"", fault=None, part=None):
        self.send_response(status)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", len(body))
        if part:
            self.send_header("Content-Range", part)
        self.end_headers()
        if self.command == "GET":
            self.server.sent.append(len(body))
            self.wfile.write(body[: len(body) // 2] if fault else body)
            if fault == "stall":
                self.server.closing.wait()

    def log_message(self, *_):
        pass


def wheel_bytes(name, version, files, altered=None):
    """A wheel. The files in ``altered`` differ from its RECORD, and None leaves one out."""
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode(),
        f"{info}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
    }
    rows = (f"{n},{format_hash('sha256', sha256(c).digest())},\n" for n, c in files.items())
    files[f"{info}/RECORD"] = "".join(rows).encode()
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for path, content in (files | (altered or {})).items():
            if content is not None:
                archive.writestr(path, content)
    return stream.getvalue()


def without_settings(home, mirror):
    """The variables of a user with no settings, who reaches nothing but this machine."""
    variables = dict.fromkeys(filter(_SETTINGS.fullmatch, os.environ))
    return variables | {
        "HOME": home,
        "CONDA_ROOT": home / "conda",
        "CUWHEEL_TOOLKITS_DIR": home / "toolkits",
        "PIP_CONFIG_FILE": home / "pip.conf",
        "https_proxy": f"http://{mirror.address}",
        "no_proxy": "127.0.0.1",
    }


def files_with(secret, folder):
    files = filter(os.path.isfile, folder.rglob("*"))
    return [x for x in files if secret in str(x) or secret.encode() in x.read_bytes()]


def _digest(content):
    return sha256(content).hexdigest()
