"""Adapt gcc's flags, which the settings and the bindings hold, to MSVC and to Apple's linker."""

import os
import re
import sys
from collections.abc import Iterable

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
    r"/.*|-[DIU].+|.*\.(?:lib|obj)": r"\g<0>",
}
_VALUE_FOLLOWS = ("-D", "-I", "-U", "-include", "-imacros", "-isystem", "-iquote", "-idirafter")
# MSVC has nothing like these, and without them a program would compute something else.
_CHANGES_MEANING = re.compile(
    r"-f(?:wrapv|wrapv-pointer|no-strict-overflow|trapv|short-enums|single-precision-constant"
    r"|unsigned-bitfields|signaling-nans|check-new|(?:wide-)?exec-charset=.*|input-charset=.*"
    r"|trivial-auto-var-init=zero|sso-struct=.*)"
    r"|-mlong-double-(?:80|128)|-imacros.*|-Wp,.*|-Wl,--(?:wrap|defsym).*|@.*"
)
_ONLY_FOR_ELF = re.compile(r"-Wl,(?:--gc-sections|--disable-new-dtags|-z,now|-soname,.*)")


def for_msvc(flags: Iterable[str]) -> list[str]:
    """Return the flags that MSVC has too, in its spelling. It refuses many of the others."""
    kept = []
    words = iter(flags)
    for flag in words:
        if flag in _VALUE_FOLLOWS:
            flag += next(words, "")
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


def for_this_system(flags: Iterable[str]) -> list[str]:
    """Return the flags as this system's usual compiler and linker take them."""
    if os.name == "nt":
        return for_msvc(flags)
    if sys.platform == "darwin":
        return [flag for flag in flags if not _ONLY_FOR_ELF.fullmatch(flag)]
    return list(flags)
