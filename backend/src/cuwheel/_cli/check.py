"""``cuwheel check``: check the layout, binaries and RECORD of merged wheels."""

import argparse
import glob
import itertools
import json
import os
import re
import sys
from pathlib import Path

from cuwheel._console.messages import say
from cuwheel._merge.check import CheckReport, check_wheel, format_report
from cuwheel._merge.trial_imports import import_modules
from cuwheel.errors import WheelError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``cuwheel check``."""
    parser.add_argument(
        "wheels", nargs="+", type=wheel_paths, metavar="WHEEL", help="a merged wheel to check"
    )
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="NAME",
        help="a name or pattern that may stand at the package's top level; may be repeated",
    )
    parser.add_argument(
        "--cuda",
        type=_majors,
        default=[],
        metavar="MAJORS",
        help="the majors to expect (default: those in the build record, else 12,13)",
    )
    parser.add_argument(
        "--import",
        dest="to_import",
        type=_majors,
        default=[],
        metavar="MAJORS",
        help="also import the wheel's compiled modules with these majors, in this Python",
    )
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each wheel")


def run(args: argparse.Namespace) -> int:
    """Print a report for each wheel, and return 1 if any has failed."""
    all_ok = True
    for path in itertools.chain.from_iterable(args.wheels):
        try:
            report = check_wheel(path, allow=args.allow, majors=args.cuda)
            if report.ok:
                _try_imports(path, args.to_import)
        except WheelError as error:
            failure = {"wheel": str(path), "ok": False, "error": error.message}
            print_text(json.dumps(failure) if args.json else f"FAILED {error}")
            all_ok = False
        else:
            print_text(_format_json(path, report) if args.json else format_report(path, report))
            if not report.ok:
                all_ok = False
    return 0 if all_ok else 1


def _try_imports(path: Path, majors: list[int]) -> None:
    for major in majors:
        names = import_modules(path, major)
        say(f"cuwheel: imported with CUDA {major}: {', '.join(names)}")


def wheel_paths(text: str) -> list[Path]:
    """Expand ``~`` and ``*``, which no shell on Windows does, nor any shell in ``12=~/*.whl``."""
    path = Path(os.path.expanduser(text))
    if path.exists():
        return [path]
    matches = sorted(glob.glob(str(path)))
    if not matches:
        return [path]  # Opening it gives the error.
    return [Path(match) for match in matches]


def print_text(text: str) -> None:
    """Print a line, with escapes for what the output's encoding lacks, as a pipe's on Windows."""
    try:
        print(text)
    except UnicodeEncodeError:
        print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


def _format_json(path: Path, report: CheckReport) -> str:
    return json.dumps(
        {
            "wheel": str(path),
            "ok": report.ok,
            "majors": report.majors,
            "packages": report.packages,
            "builds": [entry._asdict() for entry in report.builds],
            "stray": [entry._asdict() for entry in report.stray],
            "missing": report.missing,
            "record": report.record,
            "other_major": report.other_major,
        }
    )


def cuda_versions(text: str) -> dict[int, str]:
    """Parse ``12,13.1`` into ``{12: "12", 13: "13.1"}``."""
    versions: dict[int, str] = {}
    words = re.findall(r"[^,;\s]+", text.lower())
    for word in words or [""]:  # An empty list gets the same error as a wrong word.
        match = re.fullmatch(r"(?:cu)?(([1-9][0-9]?)(?:\.[0-9]+)?)", word)
        if not match:
            raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 12,13 or 12.9,13.0")
        version, major = match[1], int(match[2])
        if major in versions:
            raise argparse.ArgumentTypeError(f"{text!r} names CUDA {major} twice")
        versions[major] = version
    return dict(sorted(versions.items()))


def _majors(text: str) -> list[int]:
    """Parse ``--cuda`` into a sorted list of majors."""
    return list(cuda_versions(text))
