"""Pick the subcommand and run it.

A subcommand is a module of this package with ``add_arguments(parser)`` and ``run(args) -> int``.
Only the chosen one is imported.
"""

import argparse
import importlib
import sys
import traceback
from collections.abc import Sequence

from cuwheel import __version__
from cuwheel._console.exits import errors_as_messages
from cuwheel._console.messages import say

_SUMMARIES = {
    "init": "write a new package, with a test and a release workflow",
    "build": "build a wheel for each CUDA major, merge them and check the result",
    "release": "build the sdist and every Linux wheel, ready for PyPI",
    "index": "add wheels to a static package index",
    "merge": "merge the wheels of several CUDA majors into one",
    "check": "check a merged wheel's top level, RECORD and binaries",
    "plan": "list modules and sources, and what would rerun and why",
    "doctor": "show the toolkits, compilers and driver, and what to fix",
    "toolkit": "install or list CUDA toolkits",
    "cache": "inspect, prune or clear the build cache",
    "include-dir": "print the folder from which to cimport an installed package",
    "new-kernel": "write a starter folder for one PyTorch operator",
    "export": "write a Hugging Face Kernels project",
}
_DOWNLOADING = ("build", "release", "toolkit")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the ``cuwheel`` command, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="cuwheel", description="Build and merge CUDA wheels.")
    parser.add_argument("--version", action="version", version=f"cuwheel {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _SUMMARIES.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            command = importlib.import_module(f"cuwheel._cli.{name.replace('-', '_')}")
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    args = parser.parse_args(words)
    sys.excepthook = _say_traceback
    with errors_as_messages():
        if words[0] in _DOWNLOADING:
            from cuwheel._toolchain.origins import forget_origins_in_toolkits

            forget_origins_in_toolkits()
        return int(args.run(args))


def _say_traceback(_kind: object, error: BaseException, _frames: object) -> None:
    """Print what Python would, without the credentials that a library's error may hold."""
    say("".join(traceback.format_exception(error)).rstrip())
