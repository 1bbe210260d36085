"""Run Python code in a fork of a process that has its imports behind it.

More than half of a small build's time goes to importing setuptools and cuwheel.
"""

import gc
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

_IMPORTED = [
    "cuwheel.backend",
    "cuwheel._cli.main",
    "cuwheel._setuptools.whole_wheel",
    "cuwheel._setuptools.attach",
    "cuwheel._setuptools.sdist",
    "setuptools.build_meta",
    "setuptools.command.build_ext",
    "setuptools.command.egg_info",
    "setuptools.config._validate_pyproject",
]
# A process reads these only as it starts.
_AT_THE_START = ("PYTHON", "LD_", "LC_", "LANG", "GLIBC_", "SETUPTOOLS_USE", "HOME")
_WITHOUT_CACHE = re.compile(r'cache(?:=|": ")(?:off|false)')  # After -C, or in a hook's JSON.
_TESTS = str(Path(__file__).parents[1])
_FIRST_ENVIRONMENT = dict(os.environ)


def serves(python, arguments, variables):
    """Whether a fork would behave as a new process of this Python would."""
    if sys.platform != "linux" or python != sys.executable:
        return False
    # Such runs are compared byte for byte. Forks share one hash seed, and so one order of sets.
    if "SOURCE_DATE_EPOCH" in variables or _WITHOUT_CACHE.search(" ".join(arguments)):
        return False
    changed = set(variables.items()) ^ set(_FIRST_ENVIRONMENT.items())
    return not any(name.startswith(_AT_THE_START) for name, _ in changed)


def run_forked(code, arguments, cwd, variables):
    """Like `python -P -c code *arguments`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_IMPORTED)
    umask = os.umask(0)
    os.umask(umask)
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, "stdout"), Path(folder, "stderr")]
        process = context.Process(
            target=_as_main, args=(code, arguments, cwd, variables, umask, outputs)
        )
        process.start()
        process.join()
        stdout, stderr = (file.read_text(errors="replace") for file in outputs)
    return subprocess.CompletedProcess(arguments, process.exitcode, stdout, stderr)


def _as_main(code, arguments, cwd, variables, umask, outputs):
    gc.freeze()  # Or the first collection would copy every page of the parent.
    for descriptor, file in enumerate(outputs, start=1):
        with file.open("ab") as stream:
            os.dup2(stream.fileno(), descriptor)
    os.chdir(cwd)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(variables)
    tempfile.tempdir = None
    sys.path[:] = [entry for entry in sys.path if entry not in ("", _TESTS)]
    sys.argv[:] = ["-c", *arguments]
    exec(code, {"__name__": "__main__"})
