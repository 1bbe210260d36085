"""Virtual environments and machines that differ from the one that runs the tests."""

import fcntl
import os
import shutil
import sys
from pathlib import Path

from support.needs import missing, need_module, need_program
from support.projects import REPOSITORY, run


def uv(*arguments):
    need_module("uv")
    return run(sys.executable, "-m", "uv", "--quiet", *arguments)


def make_venv(folder, *requirements, python=sys.executable):
    uv("venv", "--python", python, folder)
    if requirements:
        uv("pip", "install", "--python", folder / "bin/python", *requirements)
    return folder / "bin/python"


def once(folder, make):
    """Call make(folder) once in a run, whichever worker comes first."""
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not Path(f"{folder}.made").exists():
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            Path(f"{folder}.made").touch()
    return folder


def checkout(run_folder):
    """A git repository of the working tree, without what git ignores."""
    need_program("git")

    def make(folder):
        folder.mkdir()
        for name in ("pyproject.toml", "build_hooks.py", "README.md", ".gitignore"):
            shutil.copy(REPOSITORY / name, folder)
        for name in ("src", "backend"):
            shutil.copytree(REPOSITORY / name, folder / name)
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init"], ["add", "."], ["commit", "-m", "Start"], ["clean", "-dfX"]):
            run(*git, *command, cwd=folder)

    return once(run_folder / "checkout", make)


def cuwheel_wheel(run_folder):
    def make(folder):
        ignored = shutil.ignore_patterns("build", "*.egg-info", "__pycache__")
        shutil.copytree(REPOSITORY / "backend", folder / "source", ignore=ignored)
        run(sys.executable, "-m", "build", "-nw", folder / "source", "-o", folder)

    return next(once(run_folder / "cuwheel-wheel", make).glob("*.whl"))


def pypi_packages(run_folder, name, *requirements):
    """A folder for PYTHONPATH, as a build environment with these packages would have."""

    def make(folder):
        uv("pip", "install", "--python", sys.executable, "--target", folder, *requirements)

    return once(run_folder / name, make)


def without_toolkits(folder):
    """The variables of a machine that has Python and gcc, and no toolkit anywhere."""
    programs = folder / "programs"
    programs.mkdir(parents=True)
    for entry in os.environ["PATH"].split(os.pathsep):
        for program in Path(entry).glob("*"):
            if program.name != "nvcc" and not os.path.lexists(programs / program.name):
                (programs / program.name).symlink_to(program)
    unset = dict.fromkeys(("CUDA_PATH", "CUDA_HOME", "CONDA_PREFIX", "BUILD_PREFIX"))
    return unset | {"PATH": programs, "CUWHEEL_TOOLKITS_DIR": folder, "CUWHEEL_SYSTEM_DIRS": folder}


def newest_python():
    return shutil.which("python3.14") or missing("python3.14 is not on PATH")
