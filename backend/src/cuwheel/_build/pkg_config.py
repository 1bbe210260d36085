"""Turn the ``pkg-config`` setting into folders, macros, libraries and flags."""

import glob
import os
import shlex
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Sequence

from cuwheel._engine.stage import Stage
from cuwheel._settings.model import BuildOptions
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel.errors import ProjectError, ToolchainError

HOST_PACKAGES = "host"
"""Where the stage shows a release's ``host-requires``."""

_COMPILE_FIELDS = {"-I": "include_dirs", "-isystem": "include_dirs", "-D": "defines"}
_LINK_FIELDS = {"-L": "library_dirs", "-l": "libraries"}


def with_pkg_config(
    options: BuildOptions, key: str, toolchain: Toolchain, stage: Stage
) -> BuildOptions:
    """Return the options of the table ``key``, with the flags of its ``pkg-config`` packages."""
    if not options.pkg_config:
        return options
    found: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for question, fields, field_for_rest in (
        ("--cflags", _COMPILE_FIELDS, "cxx_flags"),
        ("--libs", _LINK_FIELDS, "link_flags"),
    ):
        words = iter(_ask(question, options.pkg_config, f"{key}.pkg-config", toolchain, stage))
        for word in words:
            for option, field in fields.items():
                if word.startswith(option):
                    # After a bare option, as in `-isystem dir`, the value is the next word.
                    value = word.removeprefix(option) or next(words, "")
                    found[field] += (value,)
                    break
            else:
                found[field_for_rest] += (word,)
    found["system_include_dirs"] = found["include_dirs"]
    if not toolchain.is_release:  # A release copies the libraries in.
        # pkg-config names only the folders in which the loader would not look by itself.
        for folder in found["library_dirs"]:
            if glob.glob("*.so", root_dir=folder):
                found["link_flags"] += ("-Xlinker", f"-rpath={os.path.abspath(folder)}")
    return options.extended(BuildOptions(**found))  # type: ignore[arg-type]


def _ask(
    question: str, names: Sequence[str], key: str, toolchain: Toolchain, stage: Stage
) -> list[str]:
    variables = toolchain.environment
    program = shutil.which(variables.get("PKG_CONFIG") or "pkg-config", path=variables.get("PATH"))
    if program is None:
        program = shutil.which("pkgconf", path=variables.get("PATH"))
    if program is None:
        raise ToolchainError(f"{key}: pkg-config was not found", "install it, or pkgconf")
    done = subprocess.run(
        [program, "--print-errors", "--short-errors", question, *names],
        cwd=stage.root,
        env=variables,
        capture_output=True,
        text=True,
        errors="surrogateescape",
        check=False,
    )
    if done.returncode:
        hint = "install its development package, or add its .pc file's folder to PKG_CONFIG_PATH"
        if toolchain.is_release:
            hint = (
                "a release does not see this machine's libraries; name its conda-forge package "
                "in `host-requires` under [tool.cuwheel.release]"
            )
        raise ProjectError(f"{key}: {done.stderr.strip()}", hint)
    words = shlex.split(done.stdout)
    prefix = toolchain.host_packages
    if prefix is None:
        return words
    # By their name in the stage, so that no command and no binary names the toolkits folder.
    in_stage = stage.mount(HOST_PACKAGES, prefix)
    return [word.replace(str(prefix), in_stage) for word in words]
