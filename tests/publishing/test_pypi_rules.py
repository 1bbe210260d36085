"""What is called ready for PyPI, and that cuwheel itself is."""

import re
import sys
import tarfile
import zipfile

import pytest
from packaging.requirements import Requirement

import cuwheel
from cuwheel._release.publishing import check_tag
from cuwheel._release.pypi_rules import file_faults, project_faults
from cuwheel.errors import ProjectError
from support.projects import REPOSITORY, run

START = "Metadata-Version: 2.4\nName: pkg\nVersion: 1.0\n"


def test_an_ordinary_project_has_no_fault():
    more = "Author-email: A B <a@b.org>, C <c@d.org>\nClassifier: Environment :: GPU\n"
    more += (
        "Project-URL: Home, https://example.org\nRequires-Dist: torch>=2\nDynamic: requires-dist\n"
    )
    requirement = Requirement("cuwheel @ git+https://example.org/cuwheel.git")
    assert list(project_faults((START + more).encode(), [requirement])) == []


@pytest.mark.parametrize(
    ("metadata", "fault"),
    [
        (START.replace("1.0", "1.0+g12ab"), "has a +"),
        (START.replace("pkg", "JSON"), "Python's own modules"),
        (START + f"Summary: {'x' * 513}", "512"),
        (START + "Author-email: me@localhost", "email address"),
        (START + "Classifier: Private :: Do Not Upload", "is unknown"),
        (START + "Classifier: Natural Language :: Ukranian", "is deprecated"),
        (START + f"Project-URL: {'x' * 33}, https://example.org", "1 to 32"),
        (START + "Project-URL: Code, git@example.org:a.git", "not an http"),
        (START + "Requires-Dist: a @ https://example.org/a.whl ; extra == 'x'", "direct URL"),
        (START + "License: MIT\nLicense-Expression: MIT", "both"),
        (START + "Requires-Python: three", "three"),
    ],
)
def test_each_of_pypis_rules(metadata, fault):
    (found,) = project_faults(metadata.encode(), [])
    assert fault in found


@pytest.mark.parametrize("url", ["file:///a.whl", "git+file://localhost/a#subdirectory=b"])
def test_a_build_requirement_on_this_machine_is_a_fault(url):
    (found,) = project_faults(START.encode(), [Requirement(f"cuwheel @ {url}")])
    assert "file: URL" in found


def test_a_file_of_just_the_limit_fits(tmp_path):
    wheel = tmp_path / "pkg-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("pkg.py", "")
    size = wheel.stat().st_size
    assert not list(file_faults(wheel, size))
    assert "the limit is" in next(iter(file_faults(wheel, size - 1)))


def test_a_wheel_that_unpacks_to_too_much_is_a_fault(tmp_path):
    wheel = tmp_path / "pkg-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("zeros", bytes(65 * 2**20))
    (found,) = file_faults(wheel, 2**30)
    assert "over 50 times" in found


@pytest.mark.parametrize(
    ("tag", "is_right"),
    [
        ("v1.2", True),
        ("1.2.0", True),
        ("pkg2-V1.2", True),
        ("v1.2rc1", False),
        ("v11.2", False),
        ("main", False),
    ],
)
def test_a_tag_must_name_the_version(tag, is_right):
    if is_right:
        assert check_tag(tag, "1.2") is None
    else:
        with pytest.raises(ProjectError, match=r"version is 1\.2"):
            check_tag(tag, "1.2")


@pytest.mark.slow
def test_cuwheel_itself_is_ready(tmp_path):
    changes = (REPOSITORY / "CHANGELOG.md").read_text()
    assert re.search(r"^## (.+)", changes, re.M)[1] == cuwheel.__version__
    run("cp", "-r", REPOSITORY / "backend", tmp_path)
    run(
        sys.executable,
        "-m",
        "build",
        "--no-isolation",
        "-o",
        tmp_path / "dist",
        tmp_path / "backend",
    )
    run(sys.executable, "-m", "twine", "check", "--strict", *tmp_path.glob("dist/*"))
    top = f"cuwheel-{cuwheel.__version__}"
    with tarfile.open(tmp_path / f"dist/{top}.tar.gz") as archive:
        metadata = archive.extractfile(f"{top}/PKG-INFO").read()
    assert list(project_faults(metadata, [])) == []
    assert not re.search(rb"\]\((?!https:)", metadata), "an index cannot follow a relative link"
