import pytest

from support.needs import has_gpu


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no NVIDIA GPU with a driver on this machine")
