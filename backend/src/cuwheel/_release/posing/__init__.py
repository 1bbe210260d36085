"""Have generators and templates see the machine that a cross build is for, and not this one."""

import os
import shlex
import shutil
from pathlib import Path

_UNAME = """\
#!/bin/sh
line=
for word in $({uname} "$@"); do
  [ "$word" = {here} ] && word={machine}
  line="${{line:+$line }}$word"
done
echo "$line"
"""

PYTHON_PATH = str(Path(__file__).parent)
"""With this as ``PYTHONPATH``, Python runs ``sitecustomize.py`` as it starts."""


def write_programs(folder: Path, machine: str) -> None:
    """Fill a folder for ``PATH`` with a ``uname`` and an ``arch`` that name the machine."""
    scripts = {"arch": f"#!/bin/sh\necho {machine}\n"}
    uname = shutil.which("uname")
    if uname:
        here = os.uname().machine
        scripts["uname"] = _UNAME.format(uname=shlex.quote(uname), here=here, machine=machine)
    folder.mkdir(exist_ok=True)
    for name, script in scripts.items():
        (folder / name).write_bytes(os.fsencode(script))
        (folder / name).chmod(0o755)
