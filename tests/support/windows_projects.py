"""Build a project under Wine, with NVIDIA's real programs for Windows and a stand-in for MSVC."""

import sys
import zipfile

from support.environments import once
from support.msvc import visual_studio
from support.projects import Project, run
from support.wine import windows_python

NVCC_13 = [f"nvidia-{name}==13.0.*" for name in ("cuda-nvcc", "nvvm", "cuda-crt", "cuda-runtime")]
RUNTIME_12 = ["nvidia-cuda-runtime-cu12==12.9.*", "nvidia-cuda-nvcc-cu12==12.9.*"]
PROGRAMS = ["cmake", "colorama", "ninja"]


def windows_packages(run_folder, name, requirements):
    """A folder with PyPI's packages for Windows."""

    def install(folder):
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
        target = ["--platform=win_amd64", "--python-version=3.12", f"--target={folder}"]
        run(*pip, *target, *requirements)
        for program in folder.glob("bin/*.exe"):  # A real install has them in Scripts.
            program.rename(folder / program.name)

    return once(run_folder / f"windows {name}", install)


class WindowsProject(Project):
    """It lies in a folder with a space and a comma in its name."""

    def __init__(self, folder, run_folder):
        super().__init__(folder / "my files, old" / "project")
        programs = windows_packages(run_folder, "programs", PROGRAMS)
        self.sites = [programs]
        self.env = visual_studio(run_folder) | {"CUWHEEL_ARCHS": "75"}
        self.folders = [programs]

    def python_for_windows(self, *arguments, sites=None, **options):
        sites = self.sites if sites is None else sites
        options = {"cwd": self.root, "packages": ["Cython", "cython"], **self.env, **options}
        return windows_python(*arguments, path=sites, programs=self.folders, **options)

    def call(self, hook, folder, **options):
        code = f"import sys; from cuwheel import backend; print(backend.{hook}(sys.argv[1]))"
        return self.python_for_windows("-c", code, folder, **options)

    def cuwheel(self, *arguments, **options):
        packages = ["build", "pyproject_hooks"]
        return self.python_for_windows("-m", "cuwheel", *arguments, packages=packages, **options)

    def installed(self, hook="build_wheel", **options):
        """Build a wheel, and return the folder that it is unpacked into and the build's log."""
        folder = self.output_folder()
        done = self.call(hook, folder, **options)
        return unpacked(next(folder.glob("*.whl"))), done.stdout + done.stderr

    def failure(self, **options):
        done = self.call("build_wheel", self.output_folder(), check=False, **options)
        assert done.returncode == 1, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        assert done.stderr.count("cuwheel: error:") == 1, done.stderr
        return done.stderr


def unpacked(wheel):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(wheel.with_name("site"))
    return wheel.with_name("site")
