"""``cuwheel index``, with real installers."""

import zipfile

import pytest

from support.needs import need_module
from support.projects import cuwheel
from support.static_server import install, serving


def wheel(folder, version, text="", more=""):
    folder.mkdir(exist_ok=True)
    path, info = folder / f"my_pkg-{version}-py3-none-any.whl", f"my_pkg-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("my_pkg.py", f"VERSION = {version!r}\n{text}")
        archive.writestr(
            f"{info}/METADATA",
            f"Metadata-Version: 2.1\r\nName: My.Pkg\r\nVersion: {version}\r\n{more}",
        )
        archive.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{info}/RECORD", "")
    return path


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_installers_choose_by_the_page_and_resolve_by_the_metadata(tmp_path, installer):
    need_module("uv")
    with serving(tmp_path / "files") as files, serving(tmp_path / "site") as site:
        for version, more in (("1.0+cu12", ""), ("2.0", "Requires-Python: >=4\r\n")):
            path = wheel(tmp_path / "files", version, more=more)
            cuwheel("index", path, "--files-url", files.url, "-o", tmp_path / "site/simple")
        install(installer, f"{site.url}/simple/", tmp_path / "target", "my.pkg")
    assert "1.0+cu12" in (tmp_path / "target/my_pkg.py").read_text()
    assert files.requests[0].endswith(".whl.metadata")
    assert not any("2.0" in path for path in files.requests)


def test_without_an_address_the_files_are_copied_in_and_their_hash_is_checked(tmp_path):
    wheel(tmp_path / "dist", "1.0")
    cuwheel("index", tmp_path / "dist", "-o", tmp_path / "site")
    with serving(tmp_path / "site") as site:
        install("pip", site.url, tmp_path / "target", "my-pkg")
        wheel(tmp_path / "site/my-pkg", "1.0", "changed = True")
        assert (
            "DO NOT MATCH"
            in install("pip", site.url, tmp_path / "other", "my-pkg", status=1).stderr
        )


def test_a_listed_hash_never_changes_and_a_refusal_writes_nothing(tmp_path):
    index, page = tmp_path / "simple", tmp_path / "simple/my-pkg/index.html"
    first = wheel(tmp_path / "a", "1.0")
    cuwheel("index", first, "-o", index)
    page.write_text(page.read_text().replace("<a ", '<a data-yanked="a &lt; b" '))
    yanked = page.read_text()
    cuwheel("index", first, "-o", index)
    assert page.read_text() == yanked

    new, rival = wheel(tmp_path / "b", "1.1"), wheel(tmp_path / "b", "1.0", "other = 1")
    assert "with another hash" in cuwheel("index", new, rival, "-o", index, status=1).stderr
    assert page.read_text() == yanked
    assert (page.parent / first.name).read_bytes() == first.read_bytes()
    assert not (page.parent / new.name).exists()


def test_bad_input_is_refused(tmp_path):
    good = wheel(tmp_path, "1.0")
    (tmp_path / "cut-1.0-py3-none-any.whl").write_bytes(good.read_bytes()[:100])
    (tmp_path / "index.html").write_text("<h1>My site</h1>")
    for arguments, message in [
        ([good, "-o", tmp_path], "is not the page of a package index"),
        ([tmp_path / "cut-1.0-py3-none-any.whl", "-o", tmp_path / "i"], "cut-1.0"),
        ([tmp_path / "index.html", "-o", tmp_path / "i"], "give wheels and sdists"),
        (
            [good, "--files-url", "https://me:secret@example.org", "-o", tmp_path / "i"],
            "no password",
        ),
    ]:
        error = cuwheel("index", *arguments, status=1).stderr
        assert message in error
        assert "secret" not in error
    assert (tmp_path / "index.html").read_text() == "<h1>My site</h1>"
    assert not (tmp_path / "i").exists()
