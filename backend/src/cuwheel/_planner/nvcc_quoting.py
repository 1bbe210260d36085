"""Get flags through nvcc unchanged. It pastes them into commands for a shell."""

import re
import shlex
from collections.abc import Iterable, Iterator

from cuwheel.errors import ProjectError

_MACRO_OPTION = re.compile(r"-[DU]|--(?:un)?define-macro=?")
_HOST_OPTION = re.compile(r"(?:-Xcompiler|--compiler-options)=?")
_TOOL_OPTION = re.compile(r"(?:-X[a-z]+|--[a-z]+-options)=?")
# A $ or ` gets two backslashes, however many it had: nvcc takes one away, and the shell the other.
_EXPANDING = re.compile(r"\\*([$`])")
_ACTIVE_OUTSIDE_QUOTES = re.compile(r"""'[^']*'|"[^"]*"|\\*([$`;&|<>()])""")


def through_nvcc(flags: Iterable[str]) -> list[str]:
    """Wrap flags so that they reach the host compiler unchanged.

    nvcc splits such a value at commas, then pastes the pieces unquoted into a shell command.
    """
    return ["-Xcompiler=" + re.sub(r'([\\,"])', r"\\\1", shlex.quote(flag)) for flag in flags]


def without_expansion(nvcc_flags: Iterable[str]) -> Iterator[str]:
    """Yield the user's own flags for nvcc, with whatever its shell would act on made inert."""
    option = ""  # The flag before, such as `-D=`, if this one is its value.
    for flag in nvcc_flags:
        whole = option + flag
        if _MACRO_OPTION.match(whole):
            yield _EXPANDING.sub(r"\\\\\1", flag)
        elif _HOST_OPTION.match(whole):
            yield _ACTIVE_OUTSIDE_QUOTES.sub(_escaped, flag)
        else:
            # Here nvcc escapes a $ itself, and copies the value where no escape would hold.
            _refuse(flag, r"[`;&|<>()\n]" if _TOOL_OPTION.match(whole) else "`")
            yield flag
        awaits_value = _MACRO_OPTION.fullmatch(whole) or _TOOL_OPTION.fullmatch(whole)
        option = f"{flag}=" if awaits_value else ""


def plain_name(path: str) -> str:
    """Return a distinct name for the path that nvcc's inner tools neither split nor expand."""
    return re.sub(r"[^\w./-]", lambda found: f"+{ord(found[0]):x}+", path, flags=re.ASCII)


def refuse_shell_characters(path: str) -> None:
    """Refuse a path that nvcc cannot pass on."""
    found = re.search(r'[$`"\\\n]', path)
    if found:
        raise ProjectError(
            f"{path}: nvcc hands this path to a shell, which would act on its {found[0]!r}",
            "rename the file or folder",
        )


def _escaped(found: re.Match[str]) -> str:
    """Escape a match of ``_ACTIVE_OUTSIDE_QUOTES``: a bare character, or a quoted text."""
    text, bare_character = found[0], found[1]
    if bare_character:
        return f"\\\\{bare_character}"
    if text.startswith("'"):
        return text  # A shell expands nothing in single quotes.
    return _EXPANDING.sub(r"\\\\\1", text)


def _refuse(flag: str, characters: str) -> None:
    found = re.search(characters, flag)
    if found:
        raise ProjectError(
            f"{flag}: nvcc hands this flag to a shell, which would act on its {found[0]!r}"
        )
