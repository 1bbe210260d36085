"""Whether standard error is a terminal that can redraw lines, and the codes that redraw them.

The cursor rests above the live lines, and nothing above it is ever touched. So what another
program prints meanwhile, such as a prompt for a passphrase, is not erased, and a kill leaves no
setting of the terminal behind.
"""

import os
import sys
from collections.abc import Sequence

ERASE_BELOW = "\x1b[J"

_DOWN = "\x1bD"  # Unlike a newline, it keeps the column. It scrolls at the bottom.
_SAVE_CURSOR, _RESTORE_CURSOR = "\x1b7", "\x1b8"
_WRAP_OFF, _WRAP_ON = "\x1b[?7l", "\x1b[?7h"
_USUAL_SIZE = os.terminal_size((80, 24))
_WINDOWS_STDERR = -12
_WINDOWS_READS_CODES = 4


def is_terminal() -> bool:
    """Whether somebody watches. Some CI services give a job a terminal, and keep a log of it."""
    if sys.stderr is None or not sys.stderr.isatty():
        return False
    if os.environ.get("TERM") == "dumb" or os.environ.get("CI", "") not in ("", "0", "false"):
        return False
    return _reads_codes()


def is_in_background() -> bool:
    """Whether the terminal is another job's for now, as after ``cuwheel build &``."""
    if sys.platform == "win32":
        return False
    try:
        return os.tcgetpgrp(sys.stderr.fileno()) != os.getpgrp()
    except OSError:  # It is not the terminal that controls this process.
        return False


def drawing(lines: Sequence[str]) -> str:
    """Return the text that puts these lines below the cursor, in place of the earlier ones."""
    columns, rows = _size()
    fitting = list(lines)
    most = max(2, rows // 2)
    if len(fitting) > most:
        fitting[most - 1 :] = [f"  and {len(fitting) - most + 1} more"]
    text = "\r\n".join(_cut(line, columns - 1) for line in fitting)
    # Any scrolling comes first, or it would move the text away from the saved place.
    make_room = _DOWN * len(fitting) + f"\x1b[{len(fitting)}A"
    draw = f"{_WRAP_OFF}\r\n{ERASE_BELOW}{text}{_WRAP_ON}"
    return make_room + _SAVE_CURSOR + draw + _RESTORE_CURSOR


def _cut(line: str, width: int) -> str:
    """Shorten a line in the middle, since its end has the time."""
    if len(line) <= width:
        return line
    kept = max(1, (width - 3) // 2)
    return f"{line[:kept]}...{line[-kept:]}"


def _size() -> os.terminal_size:
    try:
        size = os.get_terminal_size(sys.stderr.fileno())
    except OSError:
        return _USUAL_SIZE
    return size if size.columns and size.lines else _USUAL_SIZE


def _reads_codes() -> bool:
    """Whether the terminal obeys escape codes. Windows' console must first be asked to."""
    if sys.platform == "win32":
        import ctypes
        from ctypes import wintypes

        kernel = ctypes.WinDLL("kernel32")
        kernel.GetStdHandle.restype = wintypes.HANDLE
        console = wintypes.HANDLE(kernel.GetStdHandle(_WINDOWS_STDERR))
        mode = wintypes.DWORD()
        if not kernel.GetConsoleMode(console, ctypes.byref(mode)):
            return False  # NUL passes for a terminal too.
        return bool(kernel.SetConsoleMode(console, mode.value | _WINDOWS_READS_CODES))
    return True
