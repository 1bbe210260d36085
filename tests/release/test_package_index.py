"""Packages and PyTorch's headers come from the user's index, here a server of the test's own."""

import json
import os
import random
import re
import site
import sys

import pytest

from support.environments import without_toolkits
from support.mirrors import Mirror, files_with, wheel_bytes, without_settings
from support.needs import need_module
from support.projects import cuwheel, run

HEADERS = {f"torch/include/ATen/ops/op{n}.h": f"// {n}\n".encode() * (n % 7) for n in range(300)}
MACHINE = os.uname().machine
LARGE_LIBRARY = random.Random(0).randbytes(4 * 2**20)
SECRET = "made-up-secret"

ENVIRONMENT = """
import sys
from pathlib import Path
from cuwheel._console.exits import errors_as_messages
from cuwheel._release.logs import Log
from cuwheel._release.pip_installs import build_environment
with errors_as_messages():
    print(build_environment(Path(sys.executable), "3", sys.argv[1:], Log(Path.home(), "pip")))
"""
CHOICE = """
from packaging.specifiers import SpecifierSet
from cuwheel._settings.release_table import PythonVersion
from cuwheel._settings.values import torch_releases
from cuwheel._release.matrix import Variant
from cuwheel._torch.release.held import TorchChoice, fetch_choice
import os
choice = TorchChoice(torch_releases("2.11,2.12"), SpecifierSet(">=2.11,<2.13"), False)
torches = fetch_choice(choice, Variant(PythonVersion(12), os.uname().machine, None, ()))
held = choice.holding(tuple(torch.release for torch in torches))
print(held, "2.11.0" in held.allowed, held.narrowing)
"""


class Index(Mirror):
    def __init__(self, home):
        super().__init__()
        self.home, self.user = home, f"me:{SECRET}@"
        self.simple = f"http://me:{SECRET}%40@{self.address}/simple"
        self.variables = without_toolkits(home) | without_settings(home, self)
        self.library = b"small"
        self.configure()

    def configure(self, text=""):
        (self.home / "pip.conf").write_text(f"[global]\nindex-url = {self.simple}\n{text}")

    def offer(self, version, machine=MACHINE, python="cp312", facts="cuda = '13.0'", altered=None):
        files = {"torch/a.so": self.library, **HEADERS, "torch/lib/b.so": self.library}
        files["torch/version.py"] = f"__version__ = '{version}'\n{facts}\n".encode()
        name = f"torch-{version}-{python}-{python}-manylinux_2_28_{machine}.whl"
        self.files[name] = wheel_bytes("torch", version, files, altered)
        return name

    def install(self, release, status=0):
        done = cuwheel("toolkit", "install", "--torch", release, env=self.variables, status=status)
        assert SECRET not in done.stderr
        assert "Traceback" not in done.stderr
        return done

    def environment(self, *requirements, python=sys.executable, status=0):
        done = run(python, "-c", ENVIRONMENT, *requirements, env=self.variables, status=status)
        assert SECRET not in done.stderr
        assert "Traceback" not in done.stderr
        return done


def offer_tool(index, version):
    name = f"tool-{version}-py3-none-any.whl"
    index.files[name] = wheel_bytes("tool", version, {"tool.py": f"print({version})".encode()})
    return name


def tool_version(done):
    return run(f"{done.stdout.strip()}/bin/python", "-m", "tool").stdout.strip()


def python_with_the_settings(tmp_path):
    """Move pip.conf into a new environment that has this one's packages."""
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "own")
    (packages,) = tmp_path.glob("own/lib/*/site-packages")
    (packages / "outer.pth").write_text(
        f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
    )
    (tmp_path / "pip.conf").rename(tmp_path / "own/pip.conf")
    return tmp_path / "own/bin/python"


@pytest.fixture
def index(tmp_path):
    need_module("remotezip")
    with Index(tmp_path) as index:
        yield index


def kept(tmp_path):
    files = tmp_path.glob("toolkits/torch-*/torch/include/**/*.h")
    return {"torch/" + str(file).rpartition("/torch/")[2]: file.read_bytes() for file in files}


def test_only_the_headers_are_fetched_in_a_few_requests_and_once(index, tmp_path):
    index.yanked.append(index.offer("2.12.0"))
    for version in ("2.12.2", "2.12.0rc1", "2.13.0"):
        index.offer(version)
    index.offer("2.12.0", machine="s390x")
    index.library = LARGE_LIBRARY
    index.offer("2.12.1")
    assert "PyTorch 2.12.1" in index.install("2.12").stdout
    assert kept(tmp_path) == HEADERS
    assert len(index.sent) < 10
    assert sum(index.sent) < len(LARGE_LIBRARY) / 10
    index.asked.clear()
    index.install("2.12")
    assert index.asked == []


def test_without_ranges_the_whole_wheel_is_checked_against_the_index(index, tmp_path):
    index.ranges, index.stated = False, "0" * 64
    index.offer("2.12.0")
    assert "not the one that the index states" in index.install("2.12", status=1).stderr
    index.stated = ""
    assert "serves no parts" in index.install("2.12").stderr
    assert kept(tmp_path) == HEADERS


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
    index.query = f"?signature={SECRET[::-1]}"
    message = index.install("2.12", status=1).stderr
    assert f"{min(altered)} " in message
    assert "RECORD" in message
    assert SECRET[::-1] not in message
    assert kept(tmp_path) == {}


def test_a_release_that_the_index_lacks_is_named_with_those_that_it_has(index):
    index.offer("2.12.0")
    assert re.search(r"no PyTorch 2\.14.*\n.*2\.12", index.install("2.14", status=1).stderr)
    assert 'from "2.10" on' in index.install("2.9", status=1).stderr


def test_the_settings_are_those_of_pip_install(index, tmp_path):
    index.offer("2.12.0")
    index.offer("2.12.1")
    (tmp_path / "pins.txt").write_text("torch!=2.12.0  # A bad one.")
    (tmp_path / "pip.conf").write_text(
        f"[global]\nindex-url = {index.url}/other\nquiet = 2\nuser = true\n"
        f"[install]\nindex_url = {index.simple}\nconstraint = {tmp_path}/pins.txt\n"
        f"[download]\nno-index = true\n"
    )
    assert "PyTorch 2.12.1" in index.install("2.12").stdout


def test_a_failed_request_and_a_broken_download_are_tried_again(index, tmp_path):
    index.library = LARGE_LIBRARY
    index.offer("2.12.0")
    index.configure("timeout = 1")
    index.faults = {"/simple/": [503], "/files/": [500, None, "cut", None, "stall"]}
    index.install("2.12")
    assert kept(tmp_path) == HEADERS
    assert not any(index.faults.values())


@pytest.mark.parametrize("status", [401, 403, 503])
def test_an_index_that_fails_is_named_and_no_other_takes_its_place(index, tmp_path, status):
    index.faults = {"/simple/": [status] * 9}
    with Mirror() as public:
        offer_tool(public, 666)
        index.configure(f"extra-index-url = {public.url}/simple\nretries = 0")
        message = index.environment("tool", status=1).stderr
    assert re.search(rf"cannot ask the index for tool: .*\b{status}\b", message)
    assert public.asked == []


@pytest.mark.parametrize("password", ["Ab3d/rest", "Ab3d#rest", "Ab3d?rest"])
def test_no_piece_of_a_password_that_is_not_encoded_is_shown(index, password):
    index.simple = f"http://localhost:{password}@{index.address}/simple"
    index.configure()
    error = index.install("2.12", status=1).stderr
    assert "%2F" in error
    assert "Ab3d" not in error
    assert "rest" not in error


def test_an_index_with_no_scheme_is_not_passed_over(index):
    index.offer("2.12.0")
    index.configure(f"extra-index-url = me:{SECRET}@{index.address}/private")
    assert "does not start with https://" in index.install("2.12", status=1).stderr


def test_a_page_to_sign_in_on_is_not_taken_for_an_empty_list(index):
    index.page = lambda _: b'<form><input name="login" type="password"></form>'
    assert "a page to sign in on" in index.install("2.12", status=1).stderr


def test_a_wheel_that_cannot_be_fetched_is_not_called_damaged(index):
    index.configure("retries = 0")
    index.faults = {index.offer("2.12.0"): [503] * 9}
    assert "503" in index.install("2.12", status=1).stderr


def test_an_index_may_forbid_the_pages_that_it_lacks(index, tmp_path):
    index.offer("2.12.0")
    with Mirror() as bucket:
        bucket.faults = {"/simple/torch/": [403]}
        index.configure(f"extra-index-url = {bucket.url}/simple")
        index.install("2.12")
    assert kept(tmp_path) == HEADERS


@pytest.mark.slow
def test_the_headers_are_a_cuda_builds_and_replace_any_others(index, tmp_path):
    index.offer("2.12.0+xpu", facts="xpu = '2025'")
    index.offer("2.12.0+rocm7.2", facts="hip = '7.2'")
    index.offer("2.12.0+ours", facts="hip = '7.2'")
    assert "built for CUDA or the CPU" in index.install("2.12", status=1).stderr
    index.offer("2.12.0+cpu", facts="cuda = None")
    assert "PyTorch 2.12.0+cpu" in index.install("2.12").stdout
    index.offer("2.12.0+cu130")
    assert "PyTorch 2.12.0+cu130" in index.install("2.12").stdout

    (folder,) = tmp_path.glob("toolkits/torch-*")
    (folder / "wheel-version").unlink()
    (folder / "torch/version.py").write_text("__version__ = '2.12.0+xpu'\nxpu = '2025'")
    assert "PyTorch 2.12.0+cu130" in index.install("2.12").stdout


@pytest.mark.slow
def test_a_wheel_claims_no_release_that_it_lacks_and_the_lack_is_not_remembered(index):
    index.offer("2.11.0", python="cp310")
    index.offer("2.12.0")
    assert run(sys.executable, "-c", CHOICE, env=index.variables).stdout == (
        "2.12 False >=2.12,<2.13\n"
    )
    index.offer("2.11.0")
    assert run(sys.executable, "-c", CHOICE, env=index.variables).stdout == "2.11,2.12 True \n"


@pytest.mark.slow
def test_the_environments_own_settings_and_constraints_hold_for_build_requirements(index, tmp_path):
    for version in (1, 2, 3):
        offer_tool(index, version)
    index.configure(f"constraint = {tmp_path}/pins.txt\ntarget = {tmp_path}/wrong\nquiet = 3")
    python = python_with_the_settings(tmp_path)
    (tmp_path / "pins.txt").write_text("-c more.txt")

    def installed():
        return tool_version(index.environment("tool", python=python))

    for version in "21":
        (tmp_path / "more.txt").write_text(f"tool=={version}")
        assert installed() == version
    (tmp_path / "build.txt").write_text("tool>2")
    index.variables["PIP_BUILD_CONSTRAINT"] = tmp_path / "build.txt"
    assert installed() == "3"


@pytest.mark.slow
def test_the_isolated_builds_of_the_build_command_ask_the_environments_index(index, project):
    need_module("build")
    url = f"http://me:{SECRET}%40@{index.address}/files/{offer_tool(index, 1)}"
    project.write({"/pyproject.toml": f'[build-system]\nrequires = ["private", "tool @ {url}"]'})
    command = [python_with_the_settings(index.home), "-m", "cuwheel", "build"]
    message = run(*command, cwd=project.root, env=index.variables, status=1).stderr
    assert "tool @ http://****@" in message
    assert SECRET not in message
    assert "/simple/private/" in index.asked


@pytest.mark.slow
def test_a_requirements_credentials_reach_no_file_log_or_message(index, tmp_path):
    (tmp_path / "pip.conf").unlink()
    url = f"http://me:{SECRET}%40@{index.address}/t/{SECRET}/{offer_tool(index, 1)}?key={SECRET}"
    index.faults = {"tool-1": [404]}
    assert "404" in index.environment(f"tool @ {url}", status=1).stderr
    assert tool_version(index.environment(f"tool @ {url}")) == "1"
    assert files_with(SECRET, tmp_path / "toolkits") == []
    assert SECRET not in (tmp_path / "pip.log").read_text()


def test_credentials_that_the_first_release_kept_are_taken_out(index, tmp_path):
    channel = f"https://me:{SECRET}@mirror.invalid/conda-forge/"
    record = {"channel": channel, "url": f"{channel}noarch/a.conda", "subdir": "noarch"}
    notes = {
        ".index/1.info.json": {"url": channel},
        "12.9/conda-meta/a.json": record | {"fn": "a.conda"},
        "tools/cuwheel-download.json": {"format": 1, "description": f"Tools (a @ {channel}a.whl)"},
        "tools/a-1.dist-info/direct_url.json": {"url": f"https://x.invalid/a.whl?key={SECRET}"},
    }
    for name, content in notes.items():
        (tmp_path / "toolkits" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "toolkits" / name).write_text(json.dumps(content))
    listing = cuwheel("toolkit", "list", env=index.variables).stdout
    assert listing.startswith("Tools (a @ https://****@mirror.invalid/conda-forge/a.whl): ")
    assert files_with(SECRET, tmp_path / "toolkits") == []
