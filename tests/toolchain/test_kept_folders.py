"""Folders are made whole or not at all, and lie where the settings say."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from cuwheel._settings.model import Settings
from cuwheel._toolchain.cuda_home import shared_cuda_home
from cuwheel._toolchain.downloads import kept_download, kept_downloads
from cuwheel._toolchain.whole_installs import install_whole, make_once

KILLED = """
import os
from cuwheel._toolchain.downloads import kept_download
def fill(folder):
    (folder / "half").mkdir(parents=True)
    os.kill(os.getpid(), 9)
kept_download("tool", "A tool", fill)
"""


def write(folder, text):
    folder.mkdir()
    (folder / "file").write_text(text)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_an_old_folder_stays_until_its_successor_is_whole(tmp_path):
    folder = tmp_path / "13.0"
    write(folder, "old")

    def install(fill):
        return install_whole(lambda: None, fill, tmp_path / ".partial", tmp_path / ".lock")

    def interrupted(draft):
        write(draft, "half")
        raise KeyboardInterrupt

    def whole(draft):
        write(draft, "new")
        return folder

    with pytest.raises(KeyboardInterrupt):
        install(interrupted)
    assert (folder / "file").read_text() == "old"
    assert names_in(tmp_path) == [".lock", "13.0"]
    assert install(whole) == folder
    assert (folder / "file").read_text() == "new"
    assert names_in(tmp_path) == [".lock", "13.0"]


def test_what_a_killed_download_leaves_is_never_used(tmp_path, monkeypatch):
    monkeypatch.setenv("CUWHEEL_TOOLKITS_DIR", str(tmp_path))
    assert subprocess.call([sys.executable, "-c", KILLED]) == -9
    assert list(kept_downloads()) == []
    folder = kept_download("tool", "A tool", lambda folder: write(folder, "whole"))
    assert names_in(folder) == ["cuwheel-download.json", "file"]


def test_two_at_once_download_once(tmp_path, monkeypatch):
    monkeypatch.setenv("CUWHEEL_TOOLKITS_DIR", str(tmp_path))
    filled = []

    def fill(folder):
        filled.append(folder)
        write(folder, "whole")

    with ThreadPoolExecutor() as pool:
        downloads = [pool.submit(kept_download, "tool", "A tool", fill) for _ in range(4)]
    assert {download.result() for download in downloads} == {tmp_path / "tool"}
    assert filled == [tmp_path / "tool"]


def test_two_that_make_the_same_folder_both_get_it(tmp_path):
    both_have_begun = Barrier(2, timeout=60)

    def fill(draft):
        write(draft, "whole")
        both_have_begun.wait()

    with ThreadPoolExecutor() as pool:
        makers = [pool.submit(make_once, tmp_path / "same", fill) for _ in range(2)]
    assert {maker.result() for maker in makers} == {tmp_path / "same"}
    assert names_in(tmp_path) == ["same"]


def test_a_cuda_home_follows_both_folder_settings(cuda12, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.delenv("CUWHEEL_TOOLKITS_DIR", raising=False)
    root = tmp_path / "project"
    root.mkdir()
    own_cache = Settings(cache_dir=str(root / "cache"))

    def place(settings):
        home = shared_cuda_home(cuda12, settings, root)
        assert (home / "include/cuda_runtime_api.h").exists()
        return home.parent

    assert place(own_cache) == root / "cache/cuda-homes"
    assert not (tmp_path / "xdg").exists()
    assert place(Settings(cache=False)) == tmp_path / "xdg/cuwheel/cuda-homes"
    (root / "PKG-INFO").touch()  # Run paths must outlast an unpacked sdist.
    assert place(own_cache) == tmp_path / "xdg/cuwheel/cuda-homes"
    monkeypatch.setenv("CUWHEEL_TOOLKITS_DIR", str(tmp_path / "toolkits"))
    assert place(own_cache) == tmp_path / "toolkits/cuda-homes"


def test_a_build_script_gets_its_cuda_home_in_the_projects_cache(project, cuda12, tmp_path):
    script = "import os, setuptools; print('home:', os.environ['CUDA_HOME'], file=os.sys.stderr)"
    project.write({"/setup.py": f"{script}; setuptools.setup()"})
    project.configure(f"[tool.cuwheel]\ncuda = '12'\ncache-dir = '{tmp_path}/own'")
    # With a part from PyPI, no toolkit has the usual layout by itself.
    (tmp_path / "site/nvidia/cublas").mkdir(parents=True)
    env = {"CUWHEEL_CACHE_DIR": None, "CUWHEEL_TOOLKITS_DIR": None, "CUDA_PATH": cuda12.root}
    env |= {"XDG_CACHE_HOME": tmp_path / "xdg", "PYTHONPATH": tmp_path / "site"}
    assert f"home: {tmp_path}/own/cuda-homes/12." in project.build(env).log
    assert not (tmp_path / "xdg").exists()
