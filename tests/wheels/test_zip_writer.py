"""The zip writer against zipfile and Info-ZIP's unzip."""

import io
import zipfile
import zlib
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from cuwheel._wheelfile import zip_writer
from cuwheel._wheelfile.zip_reader import Archive, ZipEntry
from cuwheel._wheelfile.zip_writer import ZipWriter
from support.needs import need_program
from wheels.factory import run

DATE = (2024, 5, 6, 7, 8, 10)

names = st.text(st.characters(categories=["L", "N", "Zs"]), min_size=1, max_size=12)
dates = st.tuples(*(st.integers(*x) for x in ((1980, 2107), (1, 12), (1, 28), (0, 23), (0, 59))))
files = st.tuples(st.binary(max_size=300), st.booleans(), st.booleans(), dates)


def add(writer, name, data, deflated=True, executable=False, date=DATE):
    packed = zlib.compress(data, wbits=-15) if deflated else data
    method = zipfile.ZIP_DEFLATED if deflated else zipfile.ZIP_STORED
    member = ZipEntry("", len(data), len(packed), zlib.crc32(data), method, executable, date, 0)
    writer.add(name, member, [packed[:7], packed[7:]])


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    members=st.dictionaries(names, files, max_size=6), limit=st.sampled_from([1, 150, 2**32 - 1])
)
def test_zipfile_reads_back_what_was_written(members, limit):
    buffer = io.BytesIO()
    # A low limit brings every mix of classic and zip64 fields within reach of small files.
    with mock.patch.object(zip_writer, "_ZIP64_SIZE", limit):
        writer = ZipWriter(buffer)
        for name, (data, deflated, executable, date) in members.items():
            add(writer, name, data, deflated, executable, (*date, 58))
        writer.finish()
    with zipfile.ZipFile(buffer) as archive:
        read = {
            entry.filename: (
                archive.read(entry),
                entry.compress_type == zipfile.ZIP_DEFLATED,
                entry.external_attr >> 16 == 0o100755,
                entry.date_time[:5],
            )
            for entry in archive.infolist()
        }
    assert list(read.items()) == list(members.items())


def test_more_members_than_a_classic_zip_holds(tmp_path):
    with (tmp_path / "many.zip").open("wb") as file:
        writer = ZipWriter(file)
        for number in range(70_000):
            add(writer, str(number), b"x", deflated=False)
        writer.finish()
    assert "70000 files" in run(need_program("unzip"), "-Zt", tmp_path / "many.zip").stdout
    with (tmp_path / "many.zip").open("rb") as file:
        assert Archive(tmp_path, file).read("69999") == b"x"


def test_sizes_and_offsets_past_4_gib(tmp_path):
    hole, count = bytes(1 << 24), 257

    class Sparse(io.FileIO):
        def write(self, data):
            return self.seek(len(data), io.SEEK_CUR) if data is hole else super().write(data)

    path, size = tmp_path / "large.zip", count * len(hole)
    with Sparse(path, "w") as file:
        writer = ZipWriter(file)
        writer.add("large", ZipEntry("", size, size, 0, 0, False, DATE, 0), [hole] * count)
        add(writer, "after", b"beyond 4 GiB")
        writer.finish()
    assert run(need_program("unzip"), "-p", path, "after").stdout == "beyond 4 GiB"
    with path.open("rb") as file:
        archive = Archive(path, file)
        assert archive.members["large"].size == size
        assert archive.read("after") == b"beyond 4 GiB"
