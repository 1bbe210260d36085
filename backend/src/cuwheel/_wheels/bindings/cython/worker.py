"""A process that imports Cython once and forks for each file. It is run as a script.

Importing the compiler takes longer than compiling a small module. A fork also starts every file
from the same state, so its output never depends on which files came before.
"""

import contextlib
import difflib
import gc
import importlib
import json
import os
import signal
import socket
import sys
import traceback
from typing import Any

_MOST_REQUEST_BYTES = 2**20
_LOADED_LATE = """
    Pipeline Parsing ParseTreeTransforms ModuleNode Optimize FlowControl TypeInference Buffer
    MemoryView UtilityCode AutoDocTransforms AnalysedTreeTransforms FusedNode Dataclass CythonScope
"""


def serve(channel: socket.socket, cython_parent: str) -> None:
    """Import Cython, then fork for each request until the channel closes."""
    gc.disable()  # Each child is short-lived, and collecting costs it a fifth of its time.
    sys.path.append(cython_parent)
    importlib.import_module("Cython.Compiler.Main")
    for name in _LOADED_LATE.split():
        with contextlib.suppress(ImportError):
            importlib.import_module(f"Cython.Compiler.{name}")
    sys.path.pop()  # Cython searches sys.path for .pxd files, and only the stage may supply them.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, descriptors, _, _ = socket.recv_fds(channel, _MOST_REQUEST_BYTES, 1)
        if not request:
            return
        if os.fork() == 0:
            channel.close()
            os.dup2(descriptors[0], 1)
            os.dup2(descriptors[0], 2)
            try:
                translate(json.loads(request))
            except Exception:
                traceback.print_exc()
            finally:
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(0)
        os.close(descriptors[0])


def translate(request: dict[str, Any]) -> None:
    """Write the C or C++ file; then, as the sign of success, what was read and looked for."""
    main = importlib.import_module("Cython.Compiler.Main")
    defaults = importlib.import_module("Cython.Compiler.Options")
    known = defaults.get_directive_defaults()
    for name in request["directives"].keys() - known.keys():
        guess = "".join(f"; did you mean {n}?" for n in difflib.get_close_matches(name, known, 1))
        print(f"cython-directives.{name}: Cython has no such directive{guess}")
        return
    options = defaults.CompilationOptions(
        defaults.default_options,
        cplus=request["output"].endswith(".cpp"),
        output_file=request["output"],
        include_path=request["include_path"],
        compiler_directives=request["directives"],
        compile_time_env=request["constants"],
        language_level=request["directives"]["language_level"],
    )
    opened, looked_for = watch_files()
    if main.compile_single(request["source"], options, request["module"]).num_errors == 0:
        trace = json.dumps({"opened": sorted(opened), "looked_for": sorted(looked_for)})
        with open(request["trace"], "w", encoding="utf-8") as stream:
            stream.write(trace)


def watch_files() -> tuple[set[str], set[str]]:
    """Return two sets that fill with the files that Cython opens and looks for.

    Cython's own dependency list is a guess by patterns, and omits what it failed to find.
    """
    opened: set[str] = set()
    looked_for: set[str] = set()
    stage, real_stat = os.getcwd() + "/", os.stat

    def note(paths: set[str], path: object) -> None:
        if isinstance(path, str | os.PathLike):
            paths.add(os.fspath(path).removeprefix(stage))

    def stat(path: Any, **options: Any) -> os.stat_result:
        note(looked_for, path)
        return real_stat(path, **options)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            note(opened, arguments[0])

    os.stat = stat
    sys.addaudithook(audit)
    return opened, looked_for


if __name__ == "__main__":
    serve(socket.socket(fileno=0), sys.argv[1])
