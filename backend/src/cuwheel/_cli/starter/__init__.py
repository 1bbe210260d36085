"""The files that ``cuwheel init`` writes. They lie in ``files/``, with ``@WORD@`` to fill in."""

import json
import re
from importlib import metadata
from pathlib import Path

from cuwheel import __version__

_FILES = Path(__file__).with_name("files")
_MODULE_FILES = {
    "cython": "_scale.pyx",
    "pybind11": "_scale.cpp",
    "nanobind": "_scale.cpp",
    "c-api": "_scale.cpp",
    "torch": "_scale.cpp",
    "kernels": "_scale.cu",
}
BINDINGS = tuple(_MODULE_FILES)
_GENERATE_A_FOLDER = ("kernels", "torch")
"""The bindings whose module is built as a folder, not as one file."""


def package_name(project: str) -> str:
    """Return ``my_project`` for ``My-Project``."""
    return re.sub(r"[-_.]+", "_", project).lower()


def project_files(shards: int, uses_torch: bool) -> dict[str, str]:
    """Return the files that suit any project, by their paths."""
    return {
        "pyproject.toml": _text("build-system"),
        ".gitignore": _text("gitignore"),
        ".github/workflows/release.yml": _workflow(shards, uses_torch),
    }


def _workflow(shards: int, uses_torch: bool) -> str:
    """Return the release's workflow; with ``shards``, the one that also has an index on Pages."""
    parts = {"NUMBERS": str(list(range(1, shards + 1))), "WINDOWS": _windows_job(uses_torch)}
    for name in ("head", "setup", "cache", "publish"):
        text = _text(f"release-{name}.yml", BEFORE_PUBLISH="index" if shards else "build")
        parts[name.upper()] = text if name == "head" else text.rstrip("\n")
    return _text("release-sharded.yml" if shards else "release.yml", **parts)


def _windows_job(uses_torch: bool) -> str:
    steps = _text("release-windows-torch.yml" if uses_torch else "release-windows-plain.yml")
    settings = _text("release-windows-torch-settings.yml") if uses_torch else ""
    return _text("release-windows.yml", SETTINGS=settings, STEPS=steps.rstrip("\n")).rstrip("\n")


def new_project(name: str, binding: str, shards: int = 0) -> dict[str, str]:
    """Return all the files of a project with one module, by their paths."""
    package = package_name(name)
    folder = f"src/{package}"
    kind = binding if binding in _GENERATE_A_FOLDER else "extension"
    words = {"NAME": name, "PACKAGE": package}
    words["MORE"] = _text("torch-project", **words) if binding == "torch" else ""
    files = project_files(shards, binding == "torch") | {
        "pyproject.toml": "\n".join([_text("build-system"), _text("project", **words)]),
        f"{folder}/__init__.py": _text(f"{kind}-init", **words),
        f"{folder}/{_MODULE_FILES[binding]}": _text(binding, **words),
        "tests/test_scale.py": _text(f"{kind}-test", **words),
    }
    if binding in _GENERATE_A_FOLDER:
        made = f"# What an editable install makes of {_MODULE_FILES[binding]}."
        files[".gitignore"] += f"{made}\n/{folder}/_scale/\n"
    if binding == "torch":
        files[f"{folder}/_cpp/scale.cu"] = _text("torch-scale.cu", **words)
    elif kind == "extension":
        files[f"{folder}/_cpp/scale.hpp"] = _text("scale.hpp")
        files[f"{folder}/_cpp/scale.cu"] = _text("scale.cu")
    return files


def _text(template: str, **words: str) -> str:
    # JSON's quoting is valid in TOML and in YAML too.
    words |= {
        "REQUIREMENT": json.dumps(_requirement("")),
        "RELEASE_REQUIREMENT": json.dumps(_requirement("[release]")),
    }
    text = (_FILES / f"{template}.in").read_text(encoding="utf-8")
    return re.sub(r"@([A-Z_]+)@", lambda found: words[found[1]], text)


def _requirement(extras: str) -> str:
    """Return the requirement for cuwheel, from wherever the running one was installed."""
    origin = {}
    for install in metadata.distributions(name="cuwheel"):
        text = install.read_text("direct_url.json")
        if text:
            origin = json.loads(text)
            break
    if "url" not in origin:
        return f"cuwheel{extras}>={__version__}"
    url = origin["url"]
    vcs = origin.get("vcs_info")
    if vcs:
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    inside = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    return f"cuwheel{extras} @ {url}{inside}"
