import pytest

from support.windows_projects import NVCC_13, WindowsProject, windows_packages


@pytest.fixture
def project(tmp_path, run_folder):
    return WindowsProject(tmp_path, run_folder)


@pytest.fixture
def nvcc_13(run_folder):
    """A site-packages folder with PyPI's toolkit."""
    return windows_packages(run_folder, "nvcc 13", NVCC_13)
