"""``--help`` groups the commands, and explains every option."""

import argparse
import sys

from cuwheel._cli.main import full_parser
from support.projects import cuwheel, run


def actions_of(parser):
    """Yield each argument with its parser, also those of commands within commands."""
    for action in parser._actions:
        yield parser, action
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                yield from actions_of(subparser)


def test_the_kernel_tools_have_a_section_of_their_own():
    section = cuwheel("--help").stdout.partition("\nkernel tools:\n")[2].partition("\n\n")[0]
    assert [line.split()[0] for line in section.splitlines()] == ["new-kernel", "export"]


def test_every_option_of_every_command_is_explained():
    seen = set()
    for parser, action in actions_of(full_parser()):
        seen.add((parser.prog, action.dest))
        assert action.help, f"{parser.prog}: {action.dest}"
        assert not action.help.startswith("("), f"{parser.prog}: {action.dest}"
    assert {("cuwheel release", "strict"), ("cuwheel toolkit install", "parts")} <= seen


def test_a_run_imports_only_its_own_command():
    code = (
        "import sys; from cuwheel._cli.main import main; main(['cache', 'info']); "
        "print(sorted(name for name in sys.modules if name.startswith('cuwheel._cli.')))"
    )
    modules = run(sys.executable, "-c", code).stdout.splitlines()[-1]
    assert modules == "['cuwheel._cli.cache', 'cuwheel._cli.main']"
