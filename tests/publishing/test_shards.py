"""Shards from machines that have nothing in common but their downloads."""

import json
import random
import re
import shutil
import zipfile

import pytest

from cuwheel._release.shares import TIMES_FILE, Piece, shares_of
from cuwheel._toolchain.toolkits_folder import toolkits_dir
from support.projects import KERNEL, PYX, STEP, Project, cuwheel
from support.releases import delivered, need_release_tools, release

OPTIONS = ("--python", "3.12,3.14t", "--no-test", "-C", "archs=80", "-C", "nvcc-flags=-lineinfo")
SOURCES = {
    "_m.pyx": PYX,
    "_cpp/m/a.cu": KERNEL,
    "_cpp/m/b.cu": "__global__ void b() {}",
    "_cpp/m/c.cpp": "int c() { return 3; }",
}


def pieces(seconds):
    return [Piece(f"file{number}", guesses={"": each}) for number, each in enumerate(seconds)]


def test_shares_are_whole_even_and_the_same_in_any_order():
    chance = random.Random(1)
    for _ in range(50):
        given, count = (
            pieces(chance.uniform(1, 100) for _ in range(chance.randrange(60))),
            chance.randint(1, 9),
        )
        shares = shares_of(given, count, {})
        assert sorted(piece.name for share in shares for piece in share) == sorted(
            p.name for p in given
        )
        totals = [sum(piece.guesses[""] for piece in share) for share in shares]
        assert max(totals) - min(totals) <= 100
        assert shares_of(chance.sample(given, len(given)), count, {}) == shares


def test_recorded_times_win_over_guesses():
    heavy, *light = shares_of(
        pieces([4, 4, 4, 4]), 2, {"file2": 900, "file0": 10, "file1": 10, "file3": 9}
    )
    assert [piece.name for piece in heavy] == ["file2"]
    assert len(light[0]) == 3


def on_a_new_machine(home, *arguments, changes=None, moves_toolkits=False):
    """With its toolkits in another place, it spends most of its time on new build environments."""
    project = Project(home / "checkout").write(SOURCES | (changes or {}))
    variables = {"CUWHEEL_CACHE_DIR": home / "cache", "LD_LIBRARY_PATH": home, "TMPDIR": home}
    if moves_toolkits:
        (home / "toolkits").symlink_to(toolkits_dir())
        variables["CUWHEEL_TOOLKITS_DIR"] = home / "toolkits"
    return project, release(project, *OPTIONS, *arguments, env=variables).stderr


def compiled(log):
    return sorted(re.findall(rf"{STEP}((?:nvcc|c\+\+) .+) \([\d.]+ s\)$", log, re.M))


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    """The folder of three shards, what each compiled, and the files of a release on one machine."""
    need_release_tools()
    top = tmp_path_factory.mktemp("sharded")
    whole, log = on_a_new_machine(top / "whole")
    shares = []
    for number in (1, 2, 3):
        _, own_log = on_a_new_machine(
            top / ("x" * number), "--shard", f"{number}/3", "-o", top / "shards"
        )
        shares.append(compiled(own_log))
    assert sorted(step for share in shares for step in share) == compiled(log)
    return top / "shards", shares, delivered(whole)


@pytest.mark.slow
def test_the_finish_compiles_nothing_and_gives_the_same_bytes(sharded, tmp_path):
    shards, shares, files = sharded
    assert all(shares)
    project, log = on_a_new_machine(tmp_path, "--shards", shards, moves_toolkits=True)
    assert compiled(log) == []
    assert "warning" not in log
    assert delivered(project) == files
    assert len(json.loads((shards / TIMES_FILE).read_text())["seconds"]) == 6


@pytest.mark.slow
def test_a_missing_or_damaged_shard_costs_only_its_compiles(sharded, tmp_path):
    shards, shares, files = sharded
    folder = shutil.copytree(shards, tmp_path / "shards")
    (folder / "shard-1-of-3.zip").unlink()
    with (
        zipfile.ZipFile(shards / "shard-3-of-3.zip") as good,
        zipfile.ZipFile(folder / "shard-3-of-3.zip", "w") as bad,
    ):
        for name in good.namelist():  # A whole archive, with a wrong byte in each object.
            bad.writestr(
                name, good.read(name) if name.endswith(".json") else good.read(name)[:-1] + b"!"
            )
    project, log = on_a_new_machine(tmp_path / "home", "--shards", folder)
    assert "shard 1/3 is missing" in log
    assert "shard 3/3 is damaged" in log
    assert compiled(log) == sorted(shares[0] + shares[2])
    assert delivered(project) == files


@pytest.mark.slow
def test_an_outdated_shard_gives_no_old_code(sharded, tmp_path):
    shards, shares, _ = sharded
    edit = {"_cpp/m/c.cpp": 'const char* c() { return "edited since"; }'}
    project, log = on_a_new_machine(tmp_path, "--shards", shards, changes=edit)
    (number,) = (n for n, share in enumerate(shares, 1) if "c++ _cpp/m/c.cpp" in share)
    assert re.findall(r"shard (\S+) is outdated", log) == [f"{number}/3"]
    assert compiled(log) == ["c++ _cpp/m/c.cpp"]
    with zipfile.ZipFile(min(project.root.glob("dist/*.whl"))) as wheel:
        assert any(b"edited since" in wheel.read(name) for name in wheel.namelist())


@pytest.mark.parametrize("share", ["0/8", "9/8", "2", "a/b"])
def test_a_share_that_does_not_exist_is_refused(project, share):
    assert "as in 2/8" in cuwheel("release", "--shard", share, cwd=project.root, status=2).stderr
