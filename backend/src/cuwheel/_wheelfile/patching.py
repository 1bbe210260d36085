"""Give a binary in a wheel another run path or other names."""

import subprocess

from cuwheel._toolchain.patchelf import Patch, require_patchelf
from cuwheel._wheelfile.output import Packed, Spool, file_chunks
from cuwheel.errors import WheelError

GET_PATCHELF = "install cuwheel with its `repair` extra, which brings patchelf"


def patched(file: Packed, patch: Patch, spool: Spool, shown_as: str) -> Packed:
    """Return a copy of a binary with these changes. An error calls the binary `shown_as`."""
    patchelf = require_patchelf(shown_as, GET_PATCHELF)
    binary = spool.folder.resolve() / "binary"
    with binary.open("wb") as unpacked:
        unpacked.writelines(file.chunks())
    for options in patch.runs():
        command = [patchelf, *options, str(binary)]
        ran = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if ran.returncode:
            run_path = ":".join(patch.run_path or ())
            message = f"{shown_as}: patchelf could not rewrite it:\n{ran.stderr.strip()}"
            hint = f"link with the run path {run_path} as well, to need no rewrite"
            raise WheelError(message, hint if run_path else "")
    return spool.pack(file_chunks(binary), executable=file.member.executable, compress=True)
