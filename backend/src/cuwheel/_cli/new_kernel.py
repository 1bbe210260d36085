"""``cuwheel new-kernel add.Tensor``."""

import argparse
from pathlib import Path

from cuwheel.errors import ProjectError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("operator", help="an ATen operator, such as add.Tensor or relu")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("generated_kernels"),
        metavar="DIR",
        help="the folder that cuwheel.torch.override will read (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    """Write the starter file, and print its path."""
    # Not at the top, so that --help needs no PyTorch.
    from cuwheel._kernels.pytorch.aten_operators import find_operator
    from cuwheel._kernels.pytorch.starter import starter

    operator = find_operator(args.operator)
    folder = args.output / operator.folder
    existing = sorted(folder.glob("*_implementation*"))
    if existing:
        raise ProjectError(f"{existing[0]} exists", "edit it, or choose another folder with -o")
    ending, text = starter(operator)
    file = folder / f"{operator.folder}_implementation_v1{ending}"
    folder.mkdir(parents=True, exist_ok=True)
    file.write_text(text, "utf-8")
    print(file)
    return 0
