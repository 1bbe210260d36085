"""``cuwheel merge``: merge wheels that were built for different CUDA majors."""

import argparse
import itertools
import re
from pathlib import Path

from cuwheel._cli.check import print_text, wheel_paths
from cuwheel._console.messages import say
from cuwheel._merge.input_wheels import InputPath
from cuwheel._merge.merge import MergeResult, merge_wheels
from cuwheel._merge.merged_requirements import extra_for_major
from cuwheel._wheelfile.sizes import format_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``cuwheel merge``."""
    parser.add_argument(
        "wheels",
        nargs="+",
        type=_inputs,
        metavar="[MAJOR=]WHEEL",
        help="one wheel for each CUDA major; write 12=A.whl if the wheel does not say which",
    )
    add_output_arguments(parser)


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options for the merged wheel, which ``cuwheel build`` has too."""
    parser.add_argument(
        "-o",
        "--output-dir",
        type=Path,
        default=Path("dist"),
        metavar="DIR",
        help="the folder for the merged wheel (default: dist)",
    )
    parser.add_argument("--name", help="the merged distribution's name, if the inputs' differ")
    parser.add_argument(
        "--package",
        action="append",
        default=[],
        help="a package to merge, such as cuda.core; may be repeated (default: all)",
    )


def run(args: argparse.Namespace) -> int:
    """Merge the wheels, and print the merged wheel's path."""
    inputs = list(itertools.chain.from_iterable(args.wheels))
    merged = merge_wheels(inputs, args.output_dir, name=args.name, packages=args.package)
    print_summary(merged)
    print_text(str(merged.path))
    return 0


def print_summary(merged: MergeResult) -> None:
    """Tell the user which extras were split, and the size of each wheel."""
    for extra in merged.split_extras:
        names = [extra_for_major(extra, major) for major in merged.inputs]
        choices = " or ".join(f"{merged.name}[{name}]" for name in names)
        subject = f"the extra {extra} differs" if extra else "the requirements differ"
        say(f"cuwheel: {subject} between majors, so users install {choices}")
    rows = {f"CUDA {major}": path for major, path in merged.inputs.items()}
    rows["merged"] = merged.path
    for label, path in rows.items():
        say(f"{label:<8}{format_size(path.stat().st_size):>11}  {path}")


def _inputs(text: str) -> list[InputPath]:
    """Parse a ``[MAJOR=]WHEEL`` argument. Without a major, a pattern may match several wheels."""
    match = re.fullmatch(r"(?:cu)?([1-9][0-9]?)(?:\.[0-9]+)?=(.+)", text, re.IGNORECASE)
    if not match or Path(text).exists():
        return [InputPath(path) for path in wheel_paths(text)]
    found = wheel_paths(match[2])
    if len(found) > 1:
        listing = ", ".join(str(path) for path in found)
        raise argparse.ArgumentTypeError(f"{text} matches several wheels: {listing}")
    return [InputPath(found[0], int(match[1]))]
