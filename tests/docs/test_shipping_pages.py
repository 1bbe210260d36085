"""Follow the pages on shipping."""

import textwrap

import pytest

from support.manual import blocks, follow
from support.needs import need_module
from support.projects import REPOSITORY


@pytest.mark.slow
def test_publishing(fast):
    need_module("auditwheel")
    need_module("twine")
    assert follow(*blocks("docs/guides/publishing.md", "sh"), fast).count("PASSED") == 2
    (merged,) = fast.root.glob("dist/*.whl")
    assert "manylinux" in merged.name


def test_ci():
    workflow = (REPOSITORY / ".github/workflows/ci.yml").read_text()
    assert textwrap.indent(*blocks("docs/guides/ci.md", "yaml"), " " * 6) in workflow
