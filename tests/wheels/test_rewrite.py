"""Writing a wheel again, and reading an installed distribution's RECORD."""

import zipfile

import pytest

from cuwheel._merge.repair import LibraryNotFoundError, repair_wheel
from cuwheel._toolchain.patchelf import Patch
from cuwheel._wheelfile.binaries.elf import elf_machine
from cuwheel._wheelfile.binaries.inspection import inspect_file
from cuwheel._wheelfile.patching import patched
from cuwheel._wheelfile.record import installed_files
from cuwheel._wheelfile.rewrite import rewrite_wheel
from cuwheel.errors import WheelError
from support.needs import need_module
from wheels.factory import (
    EXTENSION,
    TAG,
    basic,
    contents,
    extension,
    headers_of,
    install,
    make_wheel,
    python,
    shared_library,
)


def dates(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {entry.date_time for entry in archive.infolist()}


def linkage_of(data):
    return inspect_file(iter([data]), lambda: iter([data])).linkage


def test_files_are_added_and_replaced_in_place(tmp_path):
    vendored = {"demo/zzz-1.dist-info/RECORD": "another's"}
    wheel = make_wheel(tmp_path / "dist", basic(12) | vendored)
    (tmp_path / "tool").write_text("#!/bin/sh")
    (tmp_path / "tool").chmod(0o755)
    with rewrite_wheel(wheel, wheel.parent) as draft:
        draft.add("demo/core.py", b"X = 1")
        draft.files["demo/tool"] = draft.spool.pack_file(tmp_path / "tool")
    site = install(wheel, tmp_path)
    assert python(site, "import demo.core; print(demo.BUILT_FOR, demo.core.X)") == "12 1"
    assert (site / "demo/tool").stat().st_mode & 0o100
    assert dates(wheel) == {(2024, 5, 6, 7, 8, 10)}
    assert list(wheel.parent.iterdir()) == [wheel]


def test_new_tags_and_a_new_date(tmp_path):
    output = tmp_path / "new/demo-1.0-py2.py3-none-any.whl"
    date = (1980, 1, 1, 0, 0, 0)
    with rewrite_wheel(make_wheel(tmp_path, basic(12)), output.parent, date=date) as draft:
        draft.rename(output.name)
    assert headers_of(output, "WHEEL").get_all("Tag") == ["py2-none-any", "py3-none-any"]
    assert dates(output) == {date}


def test_an_error_leaves_the_wheel_as_it_was(tmp_path):
    wheel = make_wheel(tmp_path, basic(12))
    before = wheel.read_bytes()
    with pytest.raises(FileNotFoundError), rewrite_wheel(wheel, wheel.parent) as draft:
        draft.files["demo/absent"] = draft.spool.pack_file(tmp_path / "absent")
    assert wheel.read_bytes() == before
    assert list(tmp_path.iterdir()) == [wheel]


def test_a_file_that_record_lacks_is_named(tmp_path):
    wheel = make_wheel(tmp_path, basic(12))
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("demo/late.py", "")
    with (
        pytest.raises(WheelError, match=r"demo/late\.py is not in RECORD"),
        rewrite_wheel(wheel, wheel.parent),
    ):
        pass


@pytest.mark.parametrize("run_path", [(), ("$ORIGIN",)])
def test_a_new_run_path_leaves_no_trace_of_the_old(tmp_path, run_path):
    library = shared_library(tmp_path / "libx.so", "", "-Wl,-rpath,/some/builders/home/lib")
    assert TAG.endswith(elf_machine(library.read_bytes()))
    wheel = make_wheel(tmp_path, {"demo/libx.so": library.read_bytes()})
    with rewrite_wheel(wheel, wheel.parent) as draft:
        file, patch = draft.files["demo/libx.so"], Patch(run_path=run_path)
        draft.files["demo/libx.so"] = patched(file, patch, draft.spool, shown_as="libx.so")
    content = contents(wheel)["demo/libx.so"]
    assert linkage_of(content).run_path == run_path
    assert b"builders" not in content


def test_a_library_that_auditwheel_cannot_find_has_its_own_error(tmp_path):
    need_module("auditwheel")
    library = shared_library(tmp_path / "libgone.so", "int answer() { return 1; }")
    module = extension(tmp_path / "_x.so", "answer()", library)
    library.unlink()
    wheel = make_wheel(tmp_path, {f"demo/_x{EXTENSION}": module})
    with pytest.raises(LibraryNotFoundError, match=r"libgone\.so"):
        repair_wheel(wheel, tmp_path / "repaired", exclude=[])


def test_an_installed_record_is_read_as_far_as_it_goes(tmp_path):
    assert installed_files(tmp_path) == {}
    (tmp_path / "RECORD").write_bytes(b'\xef\xbb\xbfa.py,sha256=x,1\r\n\r\n"b,c.py",,\r\ncut sho')
    assert list(installed_files(tmp_path)) == ["a.py", "b,c.py"]


def test_a_repair_compresses_what_it_copies_in_and_leaves_the_rest_alone(tmp_path):
    need_module("auditwheel")
    zeros = "char zeros[1 << 20] = {1}; int answer() { return 41 + zeros[0]; }"
    library = shared_library(tmp_path / "libzeros.so", zeros)
    files = {
        "demo/__init__.py": "",
        "demo/notes.txt": "the same line\n" * 1000,
        f"demo/_x{EXTENSION}": extension(
            tmp_path / "_x.so", "answer()", library, f"-Wl,-rpath,{tmp_path}"
        ),
    }
    wheel = make_wheel(tmp_path / "plain", files)
    repaired, copied = repair_wheel(wheel, tmp_path / "repaired", exclude=[])
    assert [each.name for each in copied] == ["libzeros.so"]
    assert list(repaired.parent.iterdir()) == [repaired]
    assert "manylinux" in repaired.name
    assert repaired.stat().st_size < 100_000
    assert contents(repaired)["demo/notes.txt"] == contents(wheel)["demo/notes.txt"]
    assert dates(repaired) == dates(wheel)
    library.unlink()
    assert python(install(repaired, tmp_path), "import demo._x as x; print(x.value)") == "42"
