"""Keep what an editable install was built with, since the frontend deletes its environment."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from cuwheel._console.messages import VERBOSE_VARIABLE, warn
from cuwheel._editable.installed.state import Recipe
from cuwheel._engine.store import digest_of
from cuwheel._project.project import Project
from cuwheel._toolchain.whole_installs import make_once
from cuwheel._wheelfile.record import installed_files

_KEPT_FOLDER = "build-environments"

# The folders of pip's, PDM's and build's environments, of uv's, and of any made by `tempfile`.
_TEMPORARY = re.compile(r".*build-env-.*|builds-v\d+|tmp\w{8}")
# A module must be built for the PyTorch that it runs with. A URL may hold a password.
_NOT_KEPT = ("torch", "direct_url.json")
_LARGEST_SCRIPT = 2**16

_STEERING_VARIABLES = """
    AR BUILD_PREFIX CC CFLAGS CMAKE_ARGS CMAKE_PREFIX_PATH CONDA_PREFIX CPATH CPLUS_INCLUDE_PATH
    CPPFLAGS CUDAARCHS CUDACXX CUDAHOSTCXX CUDA_HOME CUDA_PATH CXX CXXFLAGS C_INCLUDE_PATH LDFLAGS
    LDSHARED LD_LIBRARY_PATH LIBRARY_PATH NVCC NVCC_APPEND_FLAGS NVCC_CCBIN NVCC_PREPEND_FLAGS PATH
    PKG_CONFIG_PATH PYTHONINSPECT PYTHONPATH PYTHONWARNINGS SOURCE_DATE_EPOCH TORCH_CUDA_ARCH_LIST
"""
_QUOTED_NAME = re.compile(rb"""["']([A-Z][A-Z0-9_]*)["']""")
_SECRET_NAME = re.compile(r"AUTH|CRED|KEY|LICEN|PASS|PW|SECRET|TOKEN|_ID$")
# Words such as Release or ON, and lists of small numbers such as 8.0;9.0a+PTX or sm_90.
_SWITCH = re.compile(r"(?:(?:[A-Za-z]{1,14}|(?:sm_)?[\d.]{1,5}[af]?(?:\+PTX)?)(?:[,; ]+|$))+")


def make_recipe(
    project: Project,
    config_settings: Mapping[str, object],
    environment: Mapping[str, str],
    scripts: Iterable[str],
) -> Recipe:
    """Describe the running build. ``scripts`` are the project's Python files that it has run."""
    temporary = []
    lasting = []
    for entry in dict.fromkeys(sys.path):
        if not entry.endswith("-packages"):
            continue
        if _is_temporary(entry, project.root):
            temporary.append(entry)
        else:
            lasting.append(entry)
    kept = _keep_all(temporary, project.settings.cache_home)
    variables = _variables(environment, scripts)
    # The build's own packages and programs come before those of the importing environment.
    programs = [str(Path(site).with_name("bin")) for site in kept]
    variables["PYTHONPATH"] = _search_path(kept, variables["PYTHONPATH"], project.root)
    variables["PATH"] = _search_path(programs, variables["PATH"], project.root)
    sites = [*kept, *lasting]
    # One verbose install must not make every later import so.
    settings = {key: value for key, value in config_settings.items() if key != "verbose"}
    return Recipe(str(project.root), _imports(project), settings, variables, sites)


def _search_path(first: list[str], value: str | None, root: Path) -> str | None:
    """Return a variable such as PATH with `first` at its start, and no temporary folder in it."""
    entries = list(first)
    for entry in (value or "").split(os.pathsep):
        if entry and not _is_temporary(entry, root):
            entries.append(entry)
    if not entries:
        return None
    return os.pathsep.join(dict.fromkeys(entries))


def _imports(project: Project) -> dict[str, str]:
    """Return the outermost names that lead into the project. A bare namespace is shared."""
    folders = {}
    for name, folder in project.packages.items():
        if any(file.parent == folder for file in project.files.get(name, ())):
            folders[name] = folder
    for module in project.modules:
        folders[module.name] = project.packages.get(module.package, project.layout.top_level)
        # A script that lies in the package imports it by its last name alone.
        folders.setdefault(module.name.rpartition(".")[2], folders[module.name])
    for name in project.layout.extensions:
        folders[name] = project.packages.get(name.rpartition(".")[0], Path())
    for library in project.libraries:
        if library.package in project.packages:
            folders[library.package] = project.packages[library.package]
    imports: dict[str, str] = {}
    for name in sorted(folders):
        if not any(name.startswith(f"{outer}.") for outer in imports):
            imports[name] = os.path.realpath(project.root / folders[name])
    return imports


def _variables(environment: Mapping[str, str], scripts: Iterable[str]) -> dict[str, str | None]:
    variables = {name: environment.get(name) for name in _STEERING_VARIABLES.split()}
    for name, given in environment.items():
        if name.startswith("CUWHEEL_") and name != VERBOSE_VARIABLE:
            variables[name] = given
    # A script's own variables, such as WITH_CUDA=1. Switches, flags and paths are no secrets.
    for script in scripts:
        for quoted in _QUOTED_NAME.findall(Path(script).read_bytes()):
            name = os.fsdecode(quoted)
            value = environment.get(name)
            if _SECRET_NAME.search(name):
                continue
            if not value or _SWITCH.fullmatch(value) or value[0] == "-" or os.path.exists(value):
                variables[name] = value
    return variables


def _is_temporary(path: str, root: Path) -> bool:
    """Whether a path lies in a frontend's environment. A folder that holds the project is none."""
    if _KEPT_FOLDER in Path(path).parts:
        return False
    for folder in Path(path).parents:
        if _TEMPORARY.fullmatch(folder.name) and not root.is_relative_to(folder):
            return True
    return False


def _keep_all(sites: list[str], cache_home: Path) -> list[str]:
    """Copy folders of packages into the cache's folder, and return the copies."""
    if not sites:
        return []
    home = cache_home / _KEPT_FOLDER
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Whoever can write here decides what an import runs.
        if hasattr(os, "getuid") and home.stat().st_uid != os.getuid():
            raise PermissionError(0, "it belongs to another user")
        return [str(_keep(Path(site), home)) for site in sites if os.path.isdir(site)]
    except OSError as error:
        warn(
            f"the build's requirements cannot be kept in {home} ({error.strerror or error}), so "
            "after an edit an import fails until you install again"
        )
        return []


def _keep(site: Path, home: Path) -> Path:
    """Keep one folder of packages with its programs. Equal ones share a copy."""
    facts = [sys.implementation.cache_tag]
    for dist_info in sorted(site.glob("*.dist-info")):
        for path, row in installed_files(dist_info).items():
            if not path.startswith(".."):  # Programs hold the temporary folder's name.
                facts.append(f"{path},{row.hash},{row.size}")
    kept = home / digest_of("\n".join(facts).encode())[:16]

    def fill(draft: Path) -> None:
        _copy_packages(site, draft / "site-packages")
        prefix = site.parents[2]  # Above lib/python3.x/site-packages.
        _copy_programs(prefix / "bin", draft / "bin")

    return make_once(kept, fill) / "site-packages"


def _copy_packages(site: Path, copy: Path) -> None:
    def left_out(folder: str, names: list[str]) -> list[str]:
        is_near_top = Path(folder) == site or folder.endswith(".dist-info")
        return list(_NOT_KEPT) if is_near_top else []

    shutil.copytree(site, copy, ignore=left_out, copy_function=_link_or_copy)


def _link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(os.path.realpath(source), destination)
    except OSError:
        shutil.copy2(source, destination)


def _copy_programs(folder: Path, copy: Path) -> None:
    """Keep the programs that packages have installed, such as a generator's ``cmake``."""
    copy.mkdir()
    lasting_python = os.fsencode(getattr(sys, "_base_executable", sys.executable))
    temporary_python = re.compile(re.escape(os.fsencode(folder / "python")) + rb"[\d.]*")
    for program in folder.glob("*"):
        if program.name.startswith(("python", "activate")) or not program.is_file():
            continue
        shutil.copy2(program, copy)
        if program.stat().st_size < _LARGEST_SCRIPT:
            text = temporary_python.sub(lambda _: lasting_python, program.read_bytes())
            (copy / program.name).write_bytes(text)
