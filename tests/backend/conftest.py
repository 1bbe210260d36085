import pytest


@pytest.fixture
def unoptimised(monkeypatch):
    """For Cython code that no other test builds: it compiles in about half the time."""
    monkeypatch.setenv("CFLAGS", "-O0")
    monkeypatch.setenv("CXXFLAGS", "-O0")
