"""Say how to get one of NVIDIA's libraries that a build cannot load."""

import sys

from cuwheel._merge.selector_parts.failed_imports import watch_extensions
from cuwheel._merge.selector_parts.machine import installed_libraries


def name_the_extra(error: Exception, libraries: list[str], extra: str) -> None:
    """If an error is about one of these libraries missing, add the pip command that brings it."""
    quote = '"' if sys.platform == "win32" else "'"  # cmd.exe knows no other.
    remedy = f"; `pip install {quote}{extra}{quote}` brings NVIDIA's libraries for this build"
    text = str(error)
    is_about_library = any(text.startswith(f"{name}: ") for name in libraries)
    if text.startswith(("DLL load failed", "Could not find module")):  # Windows names none.
        _, found = installed_libraries(set(libraries))
        absent = sorted(set(libraries) - found)
        remedy = f" {', '.join(absent)} was not found{remedy}"
        is_about_library = bool(absent)
    if remedy in text or not is_about_library:
        return
    error.args = (text + remedy,)
    if isinstance(error, ImportError):
        error.msg = text + remedy


def watch_submodules(package: str, libraries: list[str], extra: str) -> None:
    """Have the package's extensions name the extra too, if they are imported after it."""
    _, found = installed_libraries(set(libraries))
    if not found.issuperset(libraries):
        watch_extensions(
            lambda name: name.startswith(f"{package}."),
            lambda error: name_the_extra(error, libraries, extra),
        )
