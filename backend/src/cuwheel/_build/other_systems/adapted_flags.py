"""Adapt gcc's flags, which the settings and the bindings hold, to MSVC and to Apple's linker."""

import re
from collections.abc import Iterable

_FOR_MSVC = {
    r"-std=(?:gnu|c)\+\+(17|20)": r"/std:c++\1",
    r"-std=(?:gnu|c)\+\+2[36a-c]": "/std:c++latest",
    r"-std=(?:gnu|c)(11|17)": r"/std:c\1",
    r"-fopenmp": "/openmp",
    r"-ffast-math": "/fp:fast",
    r"/.*|-[DIU].+|.*\.(?:lib|obj)": r"\g<0>",
}
_ONLY_FOR_ELF = re.compile(r"-Wl,(?:--gc-sections|-soname,.*)")


def for_msvc(flags: Iterable[str]) -> list[str]:
    """Return the flags that MSVC has too, in its spelling. It refuses many of the others."""
    kept = []
    for flag in flags:
        for pattern, spelling in _FOR_MSVC.items():
            found = re.fullmatch(pattern, flag)
            if found:
                kept.append(found.expand(spelling))
    return kept


def for_unix(flags: Iterable[str]) -> list[str]:
    """Return the flags without those that cuwheel adds for Linux's linkers."""
    return [flag for flag in flags if not _ONLY_FOR_ELF.fullmatch(flag)]
