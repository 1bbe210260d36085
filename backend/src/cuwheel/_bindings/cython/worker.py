"""A process that imports Cython once and forks for each file. It is run as a script.

Importing the compiler takes longer than compiling a small module. A fork also starts every file
from the same state, so its output never depends on which files came before.
"""

import contextlib
import difflib
import gc
import importlib
import io
import json
import os
import platform
import re
import signal
import socket
import sys
import traceback
from typing import Any

_MOST_REQUEST_BYTES = 2**20
_UNKNOWN_NAME = re.compile(r"(?:Compile-time name '(?=\w+' not defined)|name not builtin: )(\w+)")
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
                fields = json.loads(request)
                os.environ.update(fields["variables"])  # The recorder gets a log for this file.
                translate(fields)
            except Exception:
                traceback.print_exc()
            finally:
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(0)
        os.close(descriptors[0])


def translate(request: dict[str, Any]) -> None:
    """Write the C or C++ file; then, as the sign of success, the patterns it searched for."""
    known = importlib.import_module("Cython.Compiler.Options").get_directive_defaults()
    for name in request["directives"].keys() - known.keys():
        close = difflib.get_close_matches(name, known, 1)
        guess = f"; did you mean {close[0]}?" if close else ""
        print(f"cython-directives.{name}: Cython has no such directive{guess}")
        return
    set_uname_constants(request["uname"])
    patterns = watch_patterns()
    constants, offered = request["constants"], request["offered"]
    while True:
        # A constant would replace any variable of its name, so Cython must first ask for it.
        with contextlib.redirect_stderr(io.StringIO()) as messages:
            succeeded = run_cython(request, constants)
        lacking = set(_UNKNOWN_NAME.findall(messages.getvalue()))
        wanted = (lacking & offered.keys()) - constants.keys()
        if not wanted:
            break
        constants = constants | {name: offered[name] for name in wanted}
    sys.stderr.write(messages.getvalue())
    if succeeded:
        with open(request["report"], "w", encoding="utf-8") as stream:
            json.dump(patterns, stream)


def set_uname_constants(values: dict[str, str]) -> None:
    """Change built-in constants. Given as the user's, they would also replace variables."""
    if not values:
        return
    names = ("SYSNAME", "NODENAME", "RELEASE", "VERSION", "MACHINE")
    # Cython reads them from this function, in this order.
    real = platform.uname()
    answer = [values.get(f"UNAME_{name}", real[place]) for place, name in enumerate(names)]
    vars(platform)["uname"] = lambda: platform.uname_result(*answer)


def run_cython(request: dict[str, Any], constants: dict[str, Any]) -> bool:
    """Run the compiler once, and return whether it found no error."""
    defaults = importlib.import_module("Cython.Compiler.Options")
    options = defaults.CompilationOptions(
        defaults.default_options,
        cplus=request["output"].endswith(".cpp"),
        output_file=request["output"],
        include_path=request["include_path"],
        compiler_directives=request["directives"],
        compile_time_env=constants,
        language_level=request["directives"]["language_level"],
        annotate=request["annotate"],
        shared_utility_qualified_name=request["shared_utility"],
    )
    if not request["source"]:
        options.shared_c_file_path = request["output"]
        options.module_name = request["module"]
        options.shared_utility_qualified_name = None
        shared = importlib.import_module("Cython.Build.SharedModule")
        error = shared.generate_shared_module(options)[0]
        return error is None
    main = importlib.import_module("Cython.Compiler.Main")
    return not main.compile_single(request["source"], options, request["module"]).num_errors


def watch_patterns() -> list[str]:
    """Return a list that fills with the patterns that Cython searches folders for."""
    patterns: list[str] = []

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "glob.glob":
            patterns.append(os.fspath(arguments[0]))

    sys.addaudithook(audit)
    return patterns


if __name__ == "__main__":
    if sys.argv[1:]:
        serve(socket.socket(fileno=0), sys.argv[1])
    else:  # Where there is no fork.
        translate(json.load(sys.stdin))
