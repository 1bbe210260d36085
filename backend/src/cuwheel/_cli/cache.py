"""``cuwheel cache info``, ``prune`` and ``clear``."""

import argparse
from pathlib import Path

from cuwheel._engine.store import FORMAT, Store
from cuwheel._settings import values
from cuwheel._settings.configuration import Configuration, read_pyproject
from cuwheel._wheelfile.sizes import format_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    actions = parser.add_subparsers(dest="action", required=True, help="what to do")
    parser.set_defaults(size=None)
    actions.add_parser("info", help="show where the cache is, and how large")
    prune = actions.add_parser("prune", help="remove the least recently used steps")
    prune.add_argument(
        "--size",
        type=_size,
        help="the size to keep, such as 500MB (default: the setting cache-size)",
    )
    actions.add_parser("clear", help="remove every cached step; installed toolkits stay")


def _size(text: str) -> int:
    try:
        return int(values.SIZE.parse(text))
    except ValueError as expected:
        raise argparse.ArgumentTypeError(f"give {expected}") from None


def run(args: argparse.Namespace) -> int:
    """Show, prune or clear the cache."""
    settings = Configuration(read_pyproject(Path.cwd())).settings()
    # Disabled, since looking must not create the folder.
    store = Store(settings.cache_home, settings.cache_size, enabled=False)
    before = store.usage()
    if args.action == "info":
        print(f"folder  {store.folder}\nformat  {FORMAT}\nfiles   {before.files}")
        print(f"size    {format_size(before.size)} of {format_size(store.limit)}")
        return 0
    if args.action == "prune":
        limit = store.limit if args.size is None else args.size
        store.prune(limit, down_to=limit)
    else:
        store.clear()
    after = store.usage()
    print(f"Freed {format_size(before.size - after.size)}; {format_size(after.size)} remain.")
    return 0
