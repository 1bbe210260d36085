"""Ask a tool a quick question."""

import os
import subprocess

from cuwheel.errors import ToolchainError


def ask(*command: str | os.PathLike[str], folder: str | None = None) -> str:
    """Return all that the command prints, in English whatever the user's language."""
    # NVCC_APPEND_FLAGS and its kin would add the user's flags to the question.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NVCC_")}
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment | {"LC_ALL": "C"},
        )
    except OSError as error:
        raise ToolchainError(f"{command[0]} does not start: {error.strerror}") from None
    output = os.fsdecode(done.stdout)
    if done.returncode:
        words = " ".join(str(word) for word in command)
        raise ToolchainError(f"`{words}` failed:\n{output.rstrip()}")
    return output
