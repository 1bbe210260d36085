"""``cuwheel export SOURCE --name N --repo-id R -o DIR``."""

import argparse
import shlex
from pathlib import Path

from cuwheel._kernels.hub.export import export_project
from cuwheel._kernels.hub.given_source import read_python, read_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("source", type=Path, help="a .cu, a folder of them, or a .py that assigns CUDA_SRC")
    add("--name", required=True, help="the kernel's name: lower case, with hyphens")
    add("--repo-id", required=True, metavar="OWNER/NAME", help="its repository on the Hub")
    add(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="DIR",
        help="the folder in which to write the project, as DIR/NAME/",
    )
    add("--license", default="unknown", help="its licence, such as MIT (default: %(default)s)")
    add("--archs", help="GPU archs, such as 80,90a (default: all that the builder supports)")
    add(
        "-I",
        dest="include_dirs",
        type=Path,
        action="append",
        metavar="DIR",
        help="a folder of headers; may be repeated",
    )
    add("-D", dest="defines", action="append", metavar="NAME[=VALUE]", help="define a macro")
    add(
        "--nvcc-flags",
        type=shlex.split,
        action="extend",
        metavar="FLAGS",
        help='flags for nvcc, after an equals sign: --nvcc-flags="-O3 --use_fast_math"',
    )
    add("--cpp", type=Path, action="append", metavar="FILE", help="host code to export too")
    add("--python", type=Path, metavar="FILE", help="code to add to the package's __init__.py")
    add("--build", action="store_true", help="also build it here, into build/<variant>/")
    add("--force", action="store_true", help="write over an earlier export")


def run(args: argparse.Namespace) -> int:
    """Export the source, and print the project's folder."""
    source = read_source(args.source, args.include_dirs or (), args.defines or ())
    python = read_python(args.python) if args.python else ""
    folder = export_project(
        source._replace(nvcc_flags=args.nvcc_flags or (), python=python, cpp_files=args.cpp or ()),
        args.output,
        name=args.name,
        repo_id=args.repo_id,
        license=args.license,
        archs=args.archs,
        build=args.build,
        force=args.force,
    )
    print(folder)
    return 0
