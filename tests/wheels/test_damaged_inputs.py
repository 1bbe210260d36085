"""A damaged wheel is refused by name, and a failed merge leaves nothing."""

import random
import resource
import struct
import subprocess
import sys
import zipfile

import pytest

from wheels.factory import basic, contents, cuwheel, make_inputs, make_wheel, merge, refusal

RECORD = "demo-1.0.dist-info/RECORD"


@pytest.fixture
def wheel(tmp_path):
    return make_wheel(tmp_path, basic(12))


@pytest.fixture
def other(tmp_path):
    return make_inputs(tmp_path, majors=[13])[0]


@pytest.fixture
def message(tmp_path, wheel, other):
    def refuse():
        text = refusal(tmp_path, f"12={wheel}", other)
        assert str(wheel) in text
        return text

    return refuse


def rewrite(wheel, changes):
    members = contents(wheel) | changes
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            if data is not None:
                archive.writestr(name, data)


@pytest.mark.parametrize("kept", [0, 0.02, 0.5, 0.99])
def test_a_truncated_zip(wheel, message, kept):
    data = wheel.read_bytes()
    wheel.write_bytes(data[: int(len(data) * kept)])
    assert "truncated" in message()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"demo/core.py": b"edited"}, "demo/core.py does not match its hash in RECORD"),
        ({"demo/added.py": b""}, "demo/added.py is not in RECORD"),
        ({"demo/core.py": None}, "demo/core.py is in RECORD, but not in the wheel"),
        ({RECORD: b"demo/core.py;;\n"}, "line 1 of RECORD"),
        ({RECORD: None}, "RECORD is missing"),
        ({"other-1.0.dist-info/METADATA": b""}, "one .dist-info folder"),
        ({"demo-1.0.dist-info/METADATA": b"Name: demo\n"}, "METADATA is wrong"),
        ({"demo-1.0.dist-info/METADATA": b"Name: d\xe9mo\n"}, "not UTF-8"),
        ({"demo-1.0.dist-info/WHEEL": b"Wheel-Version: 2.0\n"}, "Wheel-Version is 2.0"),
        ({"/demo/x.py": b""}, "is absolute"),
        ({"C:/demo/x.py": b""}, "is absolute"),
        ({"demo/../x.py": b""}, "'..'"),
        ({"demo\\x.py": b""}, "backslash"),
        ({"demo/./core.py": b""}, "'.' part"),
        ({"demo/core.py/x": b""}, "both a file and a folder"),
    ],
)
def test_wrong_members(wheel, message, changes, cause):
    rewrite(wheel, changes)
    assert cause in message()


def test_a_wrong_size_in_record(wheel, message):
    rewrite(wheel, {RECORD: contents(wheel)[RECORD].replace(b",15\r", b",16\r")})
    assert "demo/__init__.py has 15 bytes, and RECORD says 16" in message()


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_duplicate_member(wheel, message):
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("demo/core.py", "")
    assert "'demo/core.py' is a duplicate" in message()


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        ({}, {"algorithm": "md5"}, "no sha256 or stronger hash"),
        ({}, {"method": zipfile.ZIP_LZMA}, "zip method 14"),
        ({"{data}/platlib/demo/core.py": ""}, {}, "install to the same place"),
    ],
)
def test_what_the_wheel_format_forbids(tmp_path, message, files, options, cause):
    make_wheel(tmp_path, basic(12) | files, **options)
    assert cause in message()


@pytest.mark.parametrize("options", [{"algorithm": "sha512"}, {"method": zipfile.ZIP_STORED}])
def test_what_the_wheel_format_allows(tmp_path, other, options):
    wheel = make_wheel(tmp_path, basic(12), **options)
    assert cuwheel("check", merge(tmp_path, f"12={wheel}", other)).code == 0


def test_folder_entries_a_signature_and_a_bom_change_nothing(tmp_path, wheel, other):
    clean = contents(merge(tmp_path, f"12={wheel}", other))
    record = b"\xef\xbb\xbf" + contents(wheel)[RECORD] + b"demo/,,\r\n\r\n"
    rewrite(wheel, {"demo/": b"", f"{RECORD}.jws": b"{}", RECORD: record})
    assert contents(merge(tmp_path, f"12={wheel}", other)) == clean


def test_any_flipped_byte_is_refused_or_harmless(tmp_path, wheel, other):
    clean = contents(merge(tmp_path, f"12={wheel}", other))
    original, rng = wheel.read_bytes(), random.Random(5)
    codes = set()
    for position in range(0, len(original), 2):
        data = bytearray(original)
        data[position] ^= rng.randrange(1, 256)
        wheel.write_bytes(data)
        result = cuwheel("merge", f"12={wheel}", other, "-o", tmp_path / "out")
        codes.add(result.code)
        if result.code:
            assert str(wheel) in result.err
        else:
            assert contents(result.out.strip()) == clean
    assert codes == {0, 1}


@pytest.mark.parametrize("damaged", [0, 1])
def test_a_file_that_both_wheels_list_alike_is_verified_in_each(tmp_path, damaged):
    files = basic(0) | {"demo/same": "original"}
    inputs = make_inputs(tmp_path, lambda _: files, method=zipfile.ZIP_STORED)
    (wheel,) = (tmp_path / f"in{12 + damaged}").iterdir()
    wheel.write_bytes(wheel.read_bytes().replace(b"original", b"0riginal"))
    assert f"{wheel}: demo/same lacks the size or checksum" in refusal(tmp_path, *inputs)


def claim_size(wheel, name, size):
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.getinfo(name).file_size = size
        archive.comment = b"so that the directory is written again"


def test_a_size_past_the_limit(wheel, message):
    claim_size(wheel, "demo/core.py", 65 << 30)
    assert "unpacks to 65.0 GiB, and the limit is 64 GiB" in message()


def test_metadata_past_the_limit(wheel, message):
    claim_size(wheel, RECORD, 65 << 20)
    assert "the limit is 64 MiB" in message()


def test_a_member_that_is_larger_than_it_says(tmp_path, wheel, message):
    make_wheel(tmp_path, basic(12) | {"demo/zeros": bytes(1 << 22)})
    claim_size(wheel, "demo/zeros", 10)
    assert "demo/zeros lacks the size or checksum" in message()


def test_a_count_past_the_limit_is_refused_before_the_directory_is_read(wheel, message):
    data, count = wheel.read_bytes(), 250_001
    zip64_end = struct.pack("<4sQ12x2Q16x4s16x", b"PK\6\6", 44, count, count, b"PK\6\7")
    wheel.write_bytes(data[:-22] + zip64_end + data[-22:])
    assert "250,001 members, and the limit is 250,000" in message()


def test_a_write_that_fails_keeps_the_earlier_output(tmp_path):
    noise = random.Random(1).randbytes(200_000)
    inputs = make_inputs(tmp_path, lambda major: basic(major) | {"demo/noise": noise})
    earlier = merge(tmp_path, *inputs)
    before = earlier.read_bytes()
    result = subprocess.run(
        [sys.executable, "-m", "cuwheel", "merge", *inputs, "-o", earlier.parent],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "File too large" in result.stderr
    assert "Traceback" not in result.stderr
    assert list(earlier.parent.iterdir()) == [earlier]
    assert earlier.read_bytes() == before
