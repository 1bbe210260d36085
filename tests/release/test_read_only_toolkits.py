"""What lies in a read-only toolkits folder serves, as in an image that root has made."""

import os
import subprocess
import sys

import pytest

from cuwheel._toolchain.downloads import kept_download
from cuwheel._toolchain.toolkits_folder import write_record
from support.needs import missing, need_program
from support.projects import run

KEEP = """
from cuwheel._toolchain.downloads import kept_download
for name in ("old", "new"):
    print(kept_download(name, "A tool", lambda folder: folder.mkdir()))
"""


@pytest.fixture
def python(tmp_path, monkeypatch):
    """The command for a Python that cannot write to the folder."""
    folder = tmp_path / "toolkits"
    monkeypatch.setenv("CUWHEEL_TOOLKITS_DIR", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    kept_download("old", "A tool", os.mkdir)
    (folder / "12.9/bin").mkdir(parents=True)
    (folder / "12.9/bin/nvcc").touch()
    write_record(folder / "12.9", "12.9", [])
    folder.chmod(0o555)
    if os.getuid():
        return [sys.executable]
    # Root writes anywhere, unless it gives up that right.
    command = [need_program("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-all"]
    if subprocess.call([*command, "test", "!", "-w", folder]):
        missing("root cannot give up its right to write here")
    return [*command, sys.executable]


def test_a_toolkit_that_is_there_serves_and_one_that_is_not_is_refused(python, tmp_path):
    install = [*python, "-m", "cuwheel", "toolkit", "install"]
    assert run(*install, "12").stdout == f"CUDA 12.9: {tmp_path}/toolkits/12.9\n"
    message = run(*install, "13", status=1).stderr
    assert "read-only" in message
    assert "CUWHEEL_TOOLKITS_DIR" in message


def test_a_release_keeps_what_the_folder_lacks_in_the_users_cache(python, tmp_path):
    assert run(*python, "-c", KEEP).stdout.split() == [
        f"{tmp_path}/toolkits/old",
        f"{tmp_path}/cache/cuwheel/toolkits/new",
    ]
