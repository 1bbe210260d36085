"""``Toolchain.nvcc_accepts``, on a real toolkit whose cicc is wrapped."""

import shutil
import sys
from collections import namedtuple

import pytest

from cuwheel._toolchain.nvcc_trials import accepts
from support.needs import need_program
from support.projects import plain_module, run

ASK = """\
import sys
from pathlib import Path
from cuwheel._settings.configuration import Configuration
from cuwheel._toolchain.toolchain import find_toolchain
from cuwheel._toolchain.toolkit import toolkit_of
toolkit = toolkit_of(Path(sys.argv[1]), "")
toolchain = find_toolchain(Configuration().settings(), toolkit, device_code=False)
print(toolchain.nvcc_accepts(sys.argv[3:], sys.argv[2]))
"""
REFUSING = 'case "$*" in *--no-opt-byval*) echo "invalid option" >&2; exit 1;; esac'
BYVAL = "-Xcicc=--no-opt-byval"
Answer = namedtuple("Answer", ["accepted", "tried"])


class Wrapped:
    """A copy of a toolkit, made of links, whose cicc runs some shell code first."""

    def __init__(self, toolkit, folder):
        self.folder, self.root = folder, folder / "toolkit"
        self.real = (toolkit.root / "nvvm/bin/cicc").resolve()
        self.link_all(toolkit.root, self.root, but={"bin", "nvvm"})
        self.link_all(toolkit.root / "bin", self.root / "bin", but={"nvcc"})
        self.link_all(toolkit.root / "nvvm", self.root / "nvvm", but={"bin"})
        shutil.copy(toolkit.nvcc, self.root / "bin")
        (self.root / "nvvm/bin").mkdir()
        self.env = {"CUWHEEL_CACHE_DIR": folder / "cache"}

    @staticmethod
    def link_all(source, destination, but):
        destination.mkdir()
        for entry in source.iterdir():
            if entry.name not in but:
                (destination / entry.name).symlink_to(entry)

    def wrap(self, code):
        script = self.root / "nvvm/bin/cicc"
        lines = ["#!/bin/sh", f'echo >>"{self.folder}/runs"', code, f'exec {self.real} "$@"']
        script.write_text("\n".join(lines))
        script.chmod(0o755)
        return self

    def ask(self, *flags):
        """Return a new process's answer, and whether it ran cicc."""
        (self.folder / "runs").unlink(missing_ok=True)
        arguments = (self.root / "bin/nvcc", need_program("g++"), *flags)
        answer = run(sys.executable, "-c", ASK, *arguments, env=self.env).stdout.strip()
        return Answer(accepted=answer == "True", tried=(self.folder / "runs").exists())


@pytest.fixture
def wrapped(cuda13, tmp_path):
    return Wrapped(cuda13, tmp_path)


def test_todays_toolkits_take_the_options_in_use(cuda12, cuda13):
    naming = ["-frandom-seed=a", "-Xcudafe=--orig_src_path_name=a", "-Xcicc=--orig_src_path_name,a"]
    for toolkit in (cuda12, cuda13):
        assert accepts(toolkit, [*naming, BYVAL], need_program("g++"), cache=None)
    assert not accepts(cuda13, ["-Xcudafe=--no-such-option"], need_program("g++"), cache=None)


def test_each_answer_is_remembered_until_a_program_changes(wrapped):
    wrapped.wrap(REFUSING)
    assert wrapped.ask(BYVAL) == Answer(accepted=False, tried=True)
    assert wrapped.ask(BYVAL) == Answer(accepted=False, tried=False)
    assert wrapped.ask("-frandom-seed=a") == Answer(accepted=True, tried=True)
    assert wrapped.ask("-frandom-seed=a") == Answer(accepted=True, tried=False)
    assert wrapped.wrap("").ask(BYVAL) == Answer(accepted=True, tried=True)


@pytest.mark.parametrize("cache", [{"CUWHEEL_CACHE": "false"}, {"CUWHEEL_CACHE_DIR": "/proc/none"}])
def test_it_needs_no_cache(wrapped, cache):
    wrapped.wrap("").env |= cache
    assert wrapped.ask(BYVAL) == Answer(accepted=True, tried=True)
    assert wrapped.ask(BYVAL) == Answer(accepted=True, tried=True)
    assert not (wrapped.folder / "cache").exists()


def test_the_projects_settings_say_where_answers_are_kept(project, cuda13, tmp_path):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": ""})
    project.configure(f"[tool.cuwheel]\narchs = '75'\ncache-dir = '{tmp_path}/own'")
    project.env = {"CUWHEEL_CACHE_DIR": None, "XDG_CACHE_HOME": tmp_path / "xdg"}
    project.plan("-C", "cache=false")
    assert not (tmp_path / "own").exists()
    project.plan()
    assert list(tmp_path.glob("own/nvcc-trials-v1/*"))
    assert not (tmp_path / "xdg").exists()


@pytest.mark.parametrize(
    "trouble", ["echo broken >&2; exit 1", 'case "$*" in *byval*) kill -9 $$;; esac']
)
def test_another_failure_is_not_remembered(wrapped, trouble):
    switch = wrapped.folder / "trouble"
    switch.touch()
    wrapped.wrap(f'if [ -e "{switch}" ]; then {trouble}; fi')
    assert wrapped.ask(BYVAL) == Answer(accepted=True, tried=True)
    switch.unlink()
    assert wrapped.ask(BYVAL) == Answer(accepted=True, tried=True)


@pytest.mark.slow
def test_a_build_goes_on_without_the_options_that_nvcc_refuses(wrapped, project):
    # nvcc itself passes the path's option once, so only the flag's value is refused.
    wrapped.wrap(f'{REFUSING}; case "$*" in *"path_name "[!/]*) echo no >&2; exit 1;; esac')
    project.write({"_k.cu": "__global__ void k(int* out, int n) { *out = n; }"})
    built = project.build(wrapped.env | {"CUDA_PATH": wrapped.root}, archs="75")
    assert built.output("from pkg._k import k; print(k)") == "<kernel k(out, n)>"
