"""Keep the shell's variables out of a release."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from cuwheel._console.messages import say

_IGNORED = re.compile(
    r"CC|CXX|CPP|AR|AS|LD|RANLIB|LD(CXX)?SHARED|(C|CXX|CPP|LD|AR|ARCH|CUDA|NVCC)FLAGS"
    r"|CPATH|C(PLUS)?_INCLUDE_PATH|LIBRARY_PATH|LD_RUN_PATH|COMPILER_PATH|GCC_EXEC_PREFIX"
    r"|CUDA(ARCHS|CXX|HOSTCXX|HOME|_HOME|_PATH|_ROOT)|TORCH_CUDA_ARCH_LIST|NVCC(_\w+)?"
    r"|(CUDAFE|NVLINK|NVVM|OCG|PTXAS)_FLAGS|AUDITWHEEL_\w+|CONDA_BUILD_SYSROOT"
    r"|_PYTHON_(HOST_PLATFORM|SYSCONFIGDATA_NAME)|DIST_EXTRA_CONFIG"
    # These few say where and how fast to build, and never what.
    r"|CUWHEEL_(?!(CACHE(_DIR|_SIZE)?|JOBS|LAUNCHER|TOOLKITS_DIR|SYSTEM_DIRS|VERBOSE)$)\w+"
)
_FOR_STEPS = re.compile(r"HOME|PATH|SOURCE_DATE_EPOCH|XDG_\w+|(S?CCACHE|DISTCC|ICECC)_\w+")
# The Python that runs cuwheel may need these. The ones that a release brings must not get them.
_FOR_THIS_PYTHON = re.compile(r"LD_LIBRARY_PATH|PYTHON\w+|VIRTUAL_ENV")
_DEFAULT_DATE = "1577836800"  # The start of 2020.
_DEFAULT_DATE_IN_A_VERSION = re.compile(r"20200101|20\.1\.1(?!\d)")
_DAY = 24 * 60 * 60


@contextmanager
def neutral_shell() -> Iterator[None]:
    """Unset the variables that would change a wheel, say which they were, and fix the date."""
    earlier = dict(os.environ)
    names = []
    for name, value in sorted(earlier.items()):
        if _IGNORED.fullmatch(name):
            del os.environ[name]
            if value.strip():
                names.append(name)
    if names:
        say(f"cuwheel: a release ignores {', '.join(names)}; use [tool.cuwheel] or -C instead")
    if not os.environ.get("SOURCE_DATE_EPOCH", "").strip():
        os.environ["SOURCE_DATE_EPOCH"] = _DEFAULT_DATE
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(earlier)


def date_for_version(version: str) -> str | None:
    """Return today as a ``SOURCE_DATE_EPOCH``, if a version seems to hold the default date.

    setuptools-scm and others date the version of a tree that has uncommitted changes.
    """
    is_default = os.environ.get("SOURCE_DATE_EPOCH") == _DEFAULT_DATE
    if not is_default or not _DEFAULT_DATE_IN_A_VERSION.search(version):
        return None
    return str(int(time.time()) // _DAY * _DAY)  # Midnight, so that it repeats all day.


def step_variables() -> dict[str, str]:
    """Return the few variables that compilers get."""
    return {name: value for name, value in os.environ.items() if _FOR_STEPS.fullmatch(name)}


def isolated_variables() -> dict[str, str]:
    """Return the variables for a project's own code, under a Python that the release brought."""
    return {name: text for name, text in os.environ.items() if not _FOR_THIS_PYTHON.fullmatch(name)}


def search_path(*folders: str | os.PathLike[str]) -> str:
    """Return ``PATH`` with these folders first."""
    return os.pathsep.join([*map(str, folders), *os.get_exec_path()])
