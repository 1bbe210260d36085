import pytest

from support.needs import need_module


@pytest.fixture
def cmake():
    need_module("cmake")
    need_module("ninja")
