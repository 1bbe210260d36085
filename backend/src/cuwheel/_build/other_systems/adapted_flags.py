"""Adapt gcc's flags, which the settings and the bindings hold, to MSVC and to Apple's linker."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence

from cuwheel._settings.flag_paths import libraries_in
from cuwheel.errors import ProjectError

_FOR_MSVC = {
    r"-std=(?:gnu|c)\+\+(17|20)": r"/std:c++\1",
    r"-std=(?:gnu|c)\+\+2[36a-c]": "/std:c++latest",
    r"-std=(?:gnu|c)(11|17)": r"/std:c\1",
    r"-fopenmp": "/openmp",
    r"-ffast-math": "/fp:fast",
    r"-frounding-math": "/fp:strict",
    r"-funsigned-char|-fno-signed-char": "/J",
    r"-fpack-struct": "/Zp1",
    r"-fpack-struct=(\d+)": r"/Zp\1",
    r"-include(.+)": r"/FI\1",
    r"-i(?:system|quote|dirafter)(.+)": r"-I\1",
    r"-mavx": "/arch:AVX",
    r"-mavx2": "/arch:AVX2",
    r"-mavx512f": "/arch:AVX512",
    r"-LIBPATH:(.+)|-L(.+)": r"/LIBPATH:\1\2",
    r"/.*|-[DIU].+": r"\g<0>",
    # MSVC takes its own flags with a dash too.
    r"-([A-Za-z-]+:.+|bigobj|utf-8|openmp|permissive-|EH[acrs]+|GR-?|Z[7i]|wd\d+)": r"/\1",
    r".*\.(?:lib|obj)": r"\g<0>",
}
_VALUE_FOLLOWS = (
    "-D",
    "-I",
    "-L",
    "-U",
    "-include",
    "-imacros",
    "-isystem",
    "-iquote",
    "-idirafter",
)
# MSVC has nothing like these, and without them a program would compute something else.
_CHANGES_MEANING = re.compile(
    r"-f(?:wrapv|wrapv-pointer|no-strict-overflow|trapv|short-enums|single-precision-constant"
    r"|unsigned-bitfields|signaling-nans|check-new|(?:wide-)?exec-charset=.*|input-charset=.*"
    r"|trivial-auto-var-init=zero|sso-struct=.*)"
    r"|-mlong-double-(?:80|128)|-imacros.*|-Wp,.*|-Wl,--(?:wrap|defsym).*|@.*"
)
_NEVER_MISSED = re.compile(r"-[WOgl].*|-w|-fPIC|-fvisibility.*|-fdiagnostics.*|-pthread|-pedantic")
# What gcc's programs link by these names, MSVC's runtime holds.
_IN_MSVCS_RUNTIME = ("atomic", "c", "dl", "gomp", "m", "pthread", "rt", "stdc++", "stdc++fs")
_ONLY_FOR_ELF = re.compile(r"-Wl,(?:--gc-sections|--disable-new-dtags|-z,now|-soname,.*)")


def for_msvc(flags: Iterable[str]) -> list[str]:
    """Return the flags that MSVC has too, in its spelling. It refuses many of the others."""
    kept = []
    for flag in _joined_to_values(flags):
        if _CHANGES_MEANING.fullmatch(flag):
            raise ProjectError(
                f"MSVC has no flag like {flag}, and the code may mean something else without it",
                "remove it, and say the same in the sources, under `#ifdef __GNUC__` if need be",
            )
        for pattern, spelling in _FOR_MSVC.items():
            found = re.fullmatch(pattern, flag)
            if found:
                kept.append(found.expand(spelling))
                break
    return kept


def lost_to_msvc(flags: Iterable[str]) -> list[str]:
    """Return the flags that ``for_msvc`` drops, apart from those that nobody would miss."""
    lost = []
    for flag in _joined_to_values(flags):
        is_kept = any(re.fullmatch(pattern, flag) for pattern in _FOR_MSVC)
        if not (is_kept or _NEVER_MISSED.fullmatch(flag) or _CHANGES_MEANING.fullmatch(flag)):
            lost.append(flag)
    return lost


def libraries_for_msvc(names: Iterable[str], link_flags: Sequence[str]) -> list[str]:
    """Return the libraries to link by name, with those of ``-l`` flags."""
    by_flags = [name for name in libraries_in(link_flags) if not name.startswith(":")]
    return [name for name in (*names, *by_flags) if name not in _IN_MSVCS_RUNTIME]


def for_this_system(flags: Iterable[str]) -> list[str]:
    """Return the flags as this system's usual compiler and linker take them."""
    if os.name == "nt":
        return for_msvc(flags)
    if sys.platform == "darwin":
        return [flag for flag in flags if not _ONLY_FOR_ELF.fullmatch(flag)]
    return list(flags)


def _joined_to_values(flags: Iterable[str]) -> Iterator[str]:
    """Yield ``-D N=2`` and its like as one word."""
    words = iter(flags)
    for flag in words:
        if flag in _VALUE_FOLLOWS:
            flag += next(words, "")
        yield flag
