"""Pick the subcommand and run it.

A subcommand is a module of this package with ``add_arguments(parser)`` and ``run(args) -> int``.
Only the chosen one is imported.
"""

import argparse
import importlib
import sys
import traceback
from collections.abc import Collection, Sequence

from cuwheel import __version__
from cuwheel._console.exits import errors_as_messages
from cuwheel._console.messages import say

SECTIONS = {
    "build a project": {
        "init": "write a new package, with a test and a release workflow",
        "plan": "list modules and sources, and what would rerun and why",
        "build": "build a wheel for each CUDA major, merge them and check the result",
        "release": "build the sdist and every Linux wheel, ready for PyPI",
    },
    "work with finished wheels": {
        "merge": "merge the wheels of several CUDA majors into one",
        "check": "check a merged wheel's top level, RECORD and binaries",
        "index": "add wheels to a static package index",
        "include-dir": "print the folder from which to cimport an installed package",
    },
    "look after this machine": {
        "doctor": "show the toolkits, compilers and driver, and what to fix",
        "toolkit": "install or list CUDA toolkits",
        "cache": "inspect, prune or clear the build cache",
    },
    "kernel tools": {
        "new-kernel": "write a starter folder for one PyTorch operator",
        "export": "write a Hugging Face Kernels project",
    },
}
"""Each command with its summary, under its heading in ``cuwheel --help``."""
_SUMMARIES: dict[str, str] = {}
for _section in SECTIONS.values():
    _SUMMARIES.update(_section)
_DOWNLOADING = ("build", "release", "toolkit")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the ``cuwheel`` command, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    args = _parser(with_arguments=words[:1]).parse_args(words)
    sys.excepthook = _say_traceback
    with errors_as_messages():
        if words[0] in _DOWNLOADING:
            from cuwheel._toolchain.origins import forget_origins_in_toolkits

            forget_origins_in_toolkits()
        return int(args.run(args))


def full_parser() -> argparse.ArgumentParser:
    """Return the parser with the arguments of every command, for the manual's reference."""
    return _parser(with_arguments=_SUMMARIES)


def _parser(with_arguments: Collection[str]) -> argparse.ArgumentParser:
    """Return a parser that knows every command by name, and imports only some of them."""
    parser = argparse.ArgumentParser(
        prog="cuwheel",
        usage="%(prog)s [-h] [--version] COMMAND ...",
        description=f"Build, merge and release CUDA wheels.\n\n{_listing()}",
        epilog="`cuwheel COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"cuwheel {__version__}")
    # argparse would list the commands without headings.
    subparsers = parser.add_subparsers(
        prog="cuwheel", required=True, metavar="COMMAND", help=argparse.SUPPRESS
    )
    for name, summary in _SUMMARIES.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name in with_arguments:
            command = importlib.import_module(f"cuwheel._cli.{name.replace('-', '_')}")
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    return parser


def _listing() -> str:
    lines = []
    for heading, commands in SECTIONS.items():
        lines.append(f"{heading}:")
        for name, summary in commands.items():
            lines.append(f"  {name:<13}{summary}")
        lines.append("")
    return "\n".join(lines)


def _say_traceback(_kind: object, error: BaseException, _frames: object) -> None:
    """Print what Python would, without the credentials that a library's error may hold."""
    say("".join(traceback.format_exception(error)).rstrip())
