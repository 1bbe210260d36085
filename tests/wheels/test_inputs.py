"""Which wheels merge, and how each one's major, the name and the tags are found."""

import pytest

from cuwheel._wheelfile import build_record
from wheels.factory import (
    TAG,
    basic,
    contents,
    cuwheel,
    extension,
    headers_of,
    make_inputs,
    make_wheel,
    merge,
    refusal,
    shared_library,
)


def recording(cuda):
    return {"{info}/cuwheel.json": build_record.dump([build_record.CudaBuild(cuda, ("sm_90",))])}


@pytest.mark.parametrize(
    ("options", "arguments", "version"),
    [
        ({"file_name": f"demo-1.0-{TAG}.cu@.whl"}, [], "1.0"),
        ({"file_name": "anything.CU@.whl"}, [], "1.0"),
        ({"file_name": f"demo_cu@-1.0-{TAG}.whl"}, [], "1.0"),
        ({"version": "1.0+cu@"}, [], "1.0"),
        ({"version": "1.0+cu@8"}, [], "1.0"),
        ({"version": "1.0+cuda@.8"}, [], "1.0"),
        ({"version": "1.0+g1a2b.cu@1"}, [], "1.0+g1a2b"),
        ({"version": "1.0+cu@torch2.9"}, [], "1.0+torch2.9"),
        ({"version": "1.0+pt24cu@1"}, [], "1.0+pt24"),
        ({"file_name": f"demo-1.0+cu@-{TAG}.whl"}, [], "1.0"),
        ({"name": "demo-cu@"}, ["--name", "demo"], "1.0"),
        ({"name": "demo_cuda@x"}, ["--name", "demo"], "1.0"),
    ],
)
def test_the_major_comes_from_the_name(tmp_path, options, arguments, version):
    wheels = [
        make_wheel(
            tmp_path / str(major),
            basic(major),
            **{key: text.replace("@", str(major)) for key, text in options.items()},
        )
        for major in (13, 12)
    ]
    merged = merge(tmp_path, *wheels, *arguments)
    assert merged.name == f"demo-{version}-{TAG}.whl"
    assert headers_of(merged)["Version"] == version
    assert contents(merged)["demo/cu12/__init__.py"] == b"BUILT_FOR = 12\n"


def test_the_major_comes_from_the_build_record_which_is_carried_over(tmp_path):
    wheels = [make_wheel(tmp_path / x, basic(x) | recording(x)) for x in ("13.0", "12.9")]
    record = contents(merge(tmp_path, *wheels))["demo-1.0.dist-info/cuwheel.json"]
    assert build_record.parse(record, "") == [("12.9", ("sm_90",), ()), ("13.0", ("sm_90",), ())]


def test_any_number_of_majors_in_any_order_gives_the_same_bytes(tmp_path):
    inputs = make_inputs(tmp_path, majors=(11, 12, 14))
    first = merge(tmp_path, *inputs).read_bytes()
    merged = merge(tmp_path, *reversed(inputs))
    assert merged.read_bytes() == first
    assert "ok, with builds for CUDA 11, 12 and 14" in cuwheel("check", merged).out


def test_no_evidence_says_what_to_type(tmp_path):
    wheels = [make_wheel(tmp_path / x, basic(x), name="cu12tools-docu13") for x in "ab"]
    assert f"12={wheels[0]}" in refusal(tmp_path, *wheels)


def test_evidence_that_disagrees_is_listed(tmp_path):
    wheel = make_wheel(tmp_path, basic(13) | recording("13.0"))
    message = refusal(tmp_path, f"12={wheel}", make_inputs(tmp_path)[1])
    assert "the command line says CUDA 12; its build record says CUDA 13" in message
    assert f"13={wheel}" in message


def test_swapped_inputs_are_caught_by_the_runtime_they_link(tmp_path):
    def files(major):
        runtime = shared_library(tmp_path / f"libcudart.so.{25 - major}", "int answer() {}")
        return basic(major) | {"demo/_x.so": extension(tmp_path / "_x.so", "answer()", runtime)}

    message = refusal(tmp_path, *make_inputs(tmp_path, files))
    assert "CUDA 12 build, but in it\n  demo/_x.so loads libcudart.so.13" in message
    assert "if it is the CUDA 13 build, write 13=" in message


@pytest.mark.parametrize(
    ("key", "older", "newer", "cause"),
    [
        ("version", "1.0", "1.1", "different versions"),
        ("version", "1.0+a.cu12", "1.0+b.cu13", "different versions"),
        ("name", "demo-cu12", "demo-cu13", "--name demo\n"),
        ("tag", "cp311-cp311-win_amd64", "cp312-cp312-win_amd64", "different Pythons"),
        ("tag", "cp313-cp313-win_amd64", "cp313-cp313t-win_amd64", "different Pythons"),
        ("tag", "cp38-cp38-win_amd64", "cp38-cp38-win_amd64", "needs Python 3.9"),
        ("tag", "py3-none-linux_x86_64", "py3-none-win_amd64", "different platforms"),
        ("tag", "py3-none-linux_x86_64", "py3-none-manylinux1_x86_64", "different platforms"),
        ("tag", "py3-none-manylinux2014_x86_64", "py3-none-manylinux2014_aarch64", "platforms"),
        ("tag", "py3-none-musllinux_1_2_x86_64", "py3-none-manylinux_2_28_x86_64", "platforms"),
    ],
)
def test_wheels_that_do_not_belong_together(tmp_path, key, older, newer, cause):
    inputs = make_inputs(tmp_path, **{key: {12: older, 13: newer}.get})
    assert cause in refusal(tmp_path, *inputs)


@pytest.mark.parametrize(
    ("lower", "higher"),
    [
        ("manylinux2014_x86_64", "manylinux_2_28_x86_64"),
        ("manylinux_2_5_x86_64", "manylinux2010_x86_64"),
        (
            "manylinux_2_24_x86_64.manylinux_2_34_x86_64",
            "manylinux_2_27_x86_64.manylinux_2_28_x86_64",
        ),
    ],
)
@pytest.mark.parametrize("stricter", [12, 13])
def test_the_tag_takes_the_higher_glibc_floor(tmp_path, lower, higher, stricter):
    inputs = make_inputs(tmp_path, tag=lambda x: f"py3-none-{higher if x == stricter else lower}")
    merged = merge(tmp_path, *inputs)
    assert merged.name == f"demo-1.0-py3-none-{higher}.whl"
    assert headers_of(merged, "WHEEL").get_all("Tag") == [
        f"py3-none-{x}" for x in higher.split(".")
    ]


def test_the_file_name_outranks_the_wheel_file_and_keeps_its_build_tag(tmp_path):
    file_name = "demo-1.0-7-py3-none-manylinux2014_x86_64.whl"
    merged = merge(tmp_path, *make_inputs(tmp_path, file_name=file_name))
    assert merged.name == file_name
    wheel_file = headers_of(merged, "WHEEL")
    assert wheel_file["Tag"] == "py3-none-manylinux2014_x86_64"
    assert wheel_file["Build"] == "7"


def test_one_major_twice_or_only_one(tmp_path):
    first, second = make_inputs(tmp_path)
    assert "CUDA 12 is given twice" in refusal(tmp_path, first, second.replace("13=", "12="))
    assert "at least two" in refusal(tmp_path, first)
    assert "given for two majors" in refusal(tmp_path, first, first.replace("12=", "13="))


def test_a_pattern_after_the_major_is_expanded(tmp_path):
    patterns = [text.removesuffix(".whl") + ".w*" for text in make_inputs(tmp_path)]
    assert merge(tmp_path / "merged", *patterns).exists()


def test_an_input_that_is_already_merged(tmp_path):
    inputs = make_inputs(tmp_path)
    ours = merge(tmp_path / "first", *inputs)
    trees = {"demo/cu12/__init__.py": "", "demo/cu13/__init__.py": ""}
    for wheel in (ours, make_wheel(tmp_path, basic(12) | trees)):
        assert "already merged" in refusal(tmp_path, f"12={wheel}", inputs[1])


def test_paths_and_names_that_cannot_work(tmp_path):
    inputs = make_inputs(tmp_path)
    assert "does not exist" in refusal(tmp_path, inputs[0], tmp_path / "absent.whl")
    assert "is no file" in refusal(tmp_path, inputs[0], tmp_path)
    assert "no valid distribution name" in refusal(tmp_path, *inputs, "--name", "my demo")
    assert "is a file" in cuwheel("merge", *inputs, "-o", inputs[0][3:]).err


def test_an_input_is_never_replaced(tmp_path):
    inputs = make_inputs(tmp_path)
    (tmp_path / "link").symlink_to(tmp_path / "in12")
    (wheel,) = (tmp_path / "in12").iterdir()
    before = wheel.read_bytes()
    result = cuwheel("merge", *inputs, "-o", tmp_path / "link")
    assert result.code == 1
    assert "would replace its input" in result.err
    assert wheel.read_bytes() == before
