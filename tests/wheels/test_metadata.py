"""Merging METADATA. The rule: ``merged[x-cu12]`` installs what the CUDA 12 wheel's ``[x]`` did."""

import functools
import sys
from email.parser import HeaderParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.metadata import Metadata
from packaging.requirements import Requirement
from packaging.version import Version

from cuwheel._merge.dist_info import merge_metadata
from cuwheel._merge.merged_requirements import (
    merge_requirements,
    read_requirements,
    rename_self_references,
)
from support.needs import need_module
from wheels.factory import basic, cuwheel, headers_of, make_inputs, make_wheel, merge, refusal, run

EXTRAS = ("all", "ctk", "dev-tools")
MACHINES = [
    {"python_version": version, "sys_platform": platform}
    for version in ("3.11", "3.13")
    for platform in ("linux", "win32")
]

conditions = st.recursive(
    st.sampled_from(
        [
            'python_version < "3.12"',
            "sys_platform=='linux'",
            '"win" in sys_platform',
            'sys_platform not in "a (b) or c"',
            'extra == "all"',
            "'ctk' == extra",
            'extra == "Dev_Tools"',
        ]
    ),
    lambda inner: st.builds(
        str.format, st.sampled_from(["{} and {}", "{} or {}", "({} or {})"]), inner, inner
    ),
    max_leaves=4,
)
targets = st.sampled_from(
    [
        "numpy",
        "NumPy>=2",
        "kit[a,b]==12.*",
        "kit[b,a]==13.*",
        "u @ file:///u.whl",
        "@@[ctk]",
        "@@[all]",
    ]
)
lines = st.lists(targets | st.builds("{} ; {}".format, targets, conditions), max_size=5)

parse_requirement = functools.cache(Requirement)


def parse(name, requirements):
    headers = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 1"]
    headers += [f"Provides-Extra: {extra}" for extra in EXTRAS]
    headers += [f"Requires-Dist: {line.replace('@@', name)}" for line in requirements]
    return HeaderParser().parsestr("\n".join(headers))


def installs(metadata, extra, machine):
    """What an installer would pull in, by packaging's own evaluation of the markers."""
    requirements = list(map(parse_requirement, metadata.get_all("Requires-Dist", [])))
    found, extras = set(), ["", extra]
    for active in extras:
        for each in requirements:
            if each.marker and not each.marker.evaluate(machine | {"extra": active}):
                continue
            if each.name == metadata["Name"]:
                extras += each.extras - set(extras)
            else:
                found.add((each.name.lower(), frozenset(each.extras), each.specifier, each.url))
    return found


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(shared=lines, own=st.lists(lines, min_size=2, max_size=3))
def test_each_major_gets_exactly_its_own_requirements(shared, own):
    builds = {major: parse(f"old{major}", shared + mine) for major, mine in enumerate(own, 12)}
    groups = {
        major: rename_self_references(read_requirements(build, ""), build["Name"], "new")
        for major, build in builds.items()
    }
    result = merge_requirements(groups, "new")
    text = merge_metadata(list(builds.values()), "new", Version("1"), result.groups, [])
    provided = Metadata.from_email(text, validate=True).provides_extra
    merged = HeaderParser().parsestr(text)
    for machine in MACHINES:
        for major, build in builds.items():
            assert installs(merged, "", machine) <= installs(build, "", machine)
            assert installs(merged, f"cu{major}", machine) == installs(build, "", machine)
            for extra in EXTRAS:
                asked = [f"{extra}-cu{major}"] if extra in result.split else [extra, f"cu{major}"]
                assert set(asked) <= set(provided)
                got = set().union(*(installs(merged, each, machine) for each in asked))
                assert got == installs(build, extra, machine)
    if not any(own):
        assert result.split == []


def like_cupy(major):
    return [
        "Requires-Dist: base>=1",
        f"Requires-Dist: bindings=={major}.*",
        "Provides-Extra: ctk",
        f'Requires-Dist: toolkit=={major}.*; extra == "ctk"',
        "Provides-Extra: test",
        'Requires-Dist: pytest; extra == "test"',
    ]


def test_shared_requirements_stay_and_the_others_go_to_extras(tmp_path):
    result = cuwheel("merge", *make_inputs(tmp_path, headers=like_cupy), "-o", tmp_path)
    assert headers_of(result.out.strip()).get_all("Requires-Dist") == [
        "base>=1",
        'pytest; extra == "test"',
        'bindings==12.*; extra == "cu12"',
        'bindings==12.*; extra == "ctk-cu12"',
        'toolkit==12.*; extra == "ctk-cu12"',
        'bindings==13.*; extra == "cu13"',
        'bindings==13.*; extra == "ctk-cu13"',
        'toolkit==13.*; extra == "ctk-cu13"',
    ]
    assert "users install demo[cu12] or demo[cu13]" in result.err
    assert "users install demo[ctk-cu12] or demo[ctk-cu13]" in result.err


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_installers_solve_the_extras(tmp_path, tool):
    need_module(tool)
    merged = merge(tmp_path, *make_inputs(tmp_path, headers=like_cupy))
    for name in ("base", "bindings", "toolkit"):
        for version in ("12.1", "13.1"):
            make_wheel(tmp_path / "index", {}, name=name, version=version)
    uv = ["uv", "pip", "install", "--no-cache", f"--python={sys.executable}"]
    command = [sys.executable, "-m", *(uv if tool == "uv" else ["pip", "install"]), "--no-index"]
    run(*command, "-f", tmp_path / "index", "--target", tmp_path / "site", f"{merged}[ctk-cu12]")
    installed = sorted(path.stem for path in tmp_path.glob("site/*.dist-info"))
    assert installed == ["base-13.1", "bindings-12.1", "demo-1.0", "toolkit-12.1"]


def test_extras_that_are_named_for_a_major_come_from_that_build(tmp_path):
    def headers(built):
        return [f'Requires-Dist: kit=={x}.{built}; extra == "cu{x}"' for x in (12, 13)]

    metadata = headers_of(merge(tmp_path, *make_inputs(tmp_path, headers=headers)))
    assert metadata.get_all("Provides-Extra") == ["cu12", "cu13"]
    assert metadata.get_all("Requires-Dist") == [
        'kit==12.12; extra == "cu12"',
        'kit==13.13; extra == "cu13"',
    ]


def test_the_other_fields(tmp_path):
    def headers(major):
        return [
            f"Summary: for CUDA {major} ✓",
            f"Requires-Python: >=3.{major - 2}",
            f"Classifier: Environment :: GPU :: NVIDIA CUDA :: {major}",
            f"License-Expression: {'MIT' if major == 12 else 'MIT OR Zlib'}",
            "Author: first line\n        second line",
        ]

    metadata = headers_of(merge(tmp_path, *make_inputs(tmp_path, headers=headers)))
    assert metadata["Summary"] == "for CUDA 13 ✓"
    assert metadata["Requires-Python"] == ">=3.10,>=3.11"
    assert len(metadata.get_all("Classifier")) == 2
    assert metadata["License-Expression"] == "(MIT OR Zlib) AND (MIT)"
    assert metadata["Author"] == "first line\n        second line"
    assert metadata.get_payload() == "Démo.\n"


def test_metadata_from_windows(tmp_path):
    text = "\ufeffMetadata-Version: 1.2\r\nName: demo\r\nVersion: 1.0\r\nrequires-dist: a\r\n"
    inputs = make_inputs(tmp_path, lambda major: basic(major) | {"{info}/METADATA": text})
    metadata = headers_of(merge(tmp_path, *inputs))
    assert metadata["Metadata-Version"] == "2.1"
    assert metadata.get_all("Requires-Dist") == ["a"]


@pytest.mark.parametrize("line", ["numpy >= ", 'numpy; extra != "slim"'])
def test_a_requirement_that_cannot_be_merged_is_named(tmp_path, line):
    assert "'numpy" in refusal(tmp_path, *make_inputs(tmp_path, headers=[f"Requires-Dist: {line}"]))
