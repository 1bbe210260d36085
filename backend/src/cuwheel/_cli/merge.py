"""``cuwheel merge``: merge wheels that were built for different CUDA majors."""

import argparse
import glob
import re
from pathlib import Path

from cuwheel._core.console import say
from cuwheel._wheels.archive.sizes import format_size
from cuwheel._wheels.merging.input_wheels import InputPath
from cuwheel._wheels.merging.merge import MergeResult, merge_wheels
from cuwheel._wheels.merging.requirements import extra_for_major


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``cuwheel merge``."""
    parser.add_argument(
        "wheels",
        nargs="+",
        type=_input,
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
    merged = merge_wheels(args.wheels, args.output_dir, name=args.name, packages=args.package)
    print_summary(merged)
    print(merged.path)
    return 0


def print_summary(merged: MergeResult) -> None:
    """Tell the user which extras were split, and the size of each wheel."""
    for extra in merged.split_extras:
        names = [extra_for_major(extra, major) for major in merged.inputs]
        choices = " or ".join(f"{merged.name}[{name}]" for name in names)
        subject = f"the extra {extra} differs" if extra else "the requirements differ"
        say(f"cuwheel: {subject} between majors, so users install {choices}")
    rows = {f"CUDA {major}": path for major, path in merged.inputs.items()}
    for label, path in (rows | {"merged": merged.path}).items():
        say(f"{label:<8}{format_size(path.stat().st_size):>11}  {path}")


def _input(text: str) -> InputPath:
    """Parse a ``[MAJOR=]WHEEL`` argument."""
    match = re.fullmatch(r"(?:cu)?([1-9][0-9]?)(?:\.[0-9]+)?=(.+)", text, re.IGNORECASE)
    if match and not Path(text).exists():
        # A shell leaves the ~ and the * in 12=~/*.whl alone.
        path = Path(match[2]).expanduser()
        found = [] if path.exists() else sorted(glob.glob(str(path)))
        if len(found) > 1:
            raise argparse.ArgumentTypeError(f"{text} matches several wheels: {', '.join(found)}")
        return InputPath(Path(found[0]) if found else path, int(match[1]))
    return InputPath(Path(text))
