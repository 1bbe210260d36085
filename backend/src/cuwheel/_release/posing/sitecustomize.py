"""Make ``os.uname`` name the target machine. ``platform`` and ``sysconfig`` get it from there."""

import os

_REAL = os.uname()


def _uname() -> os.uname_result:
    machine = os.environ.get("CUWHEEL_MACHINE", _REAL.machine)
    return os.uname_result((_REAL.sysname, _REAL.nodename, _REAL.release, _REAL.version, machine))


if __name__ == "sitecustomize":
    os.uname = _uname
