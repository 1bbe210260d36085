"""``cuwheel build``: build each major, merge, check."""

import argparse
import importlib.util
import os
import sys
import tempfile
from pathlib import Path

from cuwheel._build.requirements import linked_libraries
from cuwheel._cli.check import cuda_versions
from cuwheel._cli.merge import add_output_arguments, print_summary
from cuwheel._cli.project_options import (
    add_project_arguments,
    config_settings,
    follow_verbose_argument,
    project_folder,
    refuse_cuda_setting,
    require_package,
)
from cuwheel._cli.toolkit import fetch_torch_headers
from cuwheel._console.messages import is_verbose, say
from cuwheel._console.progress import working
from cuwheel._console.relay import relay, relay_setting
from cuwheel._merge.check import format_report
from cuwheel._merge.input_wheels import InputPath
from cuwheel._merge.merge import merge_and_check
from cuwheel._merge.repair import repair_wheel
from cuwheel._release.output_folder import set_aside_superseded
from cuwheel._release.package_index import pip_variables
from cuwheel._settings.configuration import Configuration, read_pyproject
from cuwheel._settings.values import CudaRequest, cuda_request
from cuwheel._toolchain.discovery import find_toolkit, require_toolkit
from cuwheel._toolchain.static_libraries import with_static_libraries
from cuwheel._toolchain.toolchain import require_linux
from cuwheel._torch.chosen_releases import FOR_EVERY_MAJOR, installed_torch
from cuwheel._wheelfile import build_record
from cuwheel._wheelfile.wheel import Wheel, open_wheel
from cuwheel.errors import CompileError, ProjectError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``cuwheel build``."""
    add_project_arguments(parser)
    parser.add_argument(
        "--cuda",
        type=_requests,
        default="12,13",
        metavar="VERSIONS",
        help="the CUDA majors or minors to build for, such as 12.9,13 (default: 12,13)",
    )
    parser.add_argument(
        "--torch",
        dest="config_setting",
        action="append",
        type=_torch_setting,
        metavar="RELEASES",
        help="the PyTorch releases to build for, such as 2.11,2.12; short for -C torch=RELEASES",
    )
    add_output_arguments(parser)
    parser.add_argument(
        "-n", "--no-isolation", action="store_true", help="build in this Python's environment"
    )
    parser.add_argument(
        "--install-toolkits",
        action="store_true",
        help="first install any toolkit that is missing, and the headers for --torch",
    )
    parser.add_argument(
        "--repair", action="store_true", help="run auditwheel on each build, as PyPI requires"
    )
    parser.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="SONAME",
        help="a library that --repair leaves out, besides NVIDIA's and PyTorch's",
    )


def run(args: argparse.Namespace) -> int:
    """Build a wheel for each major, merge and check them, and print the merged wheel's path."""
    _check_arguments(args)
    follow_verbose_argument(args)
    if args.install_toolkits:
        configuration = Configuration(read_pyproject(project_folder(args)), config_settings(args))
        _install_missing(args.cuda, configuration)
        releases = configuration.settings().torch
        if releases:
            for line in fetch_torch_headers(releases, args.cuda):
                say(f"cuwheel: {line}")
    args.output_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".cuwheel-build-", dir=args.output_dir) as name:
        scratch = Path(name).absolute()
        inputs = []
        for index, request in enumerate(args.cuda):
            later = [f"CUDA {each}" for each in args.cuda[index + 1 :]]
            with working(f"CUDA {request}; then {', '.join([*later, 'the merge'])}"):
                inputs.append(_build_wheel(request, args, scratch))
        merged, report = merge_and_check(
            inputs, scratch, output_dir=args.output_dir, name=args.name, packages=args.package
        )
        output = args.output_dir / merged.path.name
        merged.path.replace(output)
    set_aside_superseded(output)
    print_summary(merged._replace(path=output))
    say(format_report(output, report))
    print(output)
    return 0


def _torch_setting(releases: str) -> str:
    """Turn ``--torch`` into the ``-C`` setting that it is short for."""
    return f"torch={releases}"


def _requests(text: str) -> list[CudaRequest]:
    """Parse ``--cuda``, which must name at least two majors."""
    try:
        requests = [cuda_request(version) for version in cuda_versions(text).values()]
    except ValueError as expected:
        raise argparse.ArgumentTypeError(f"each of {text} must be {expected}") from None
    if len(requests) < 2:
        raise argparse.ArgumentTypeError(
            f"a merge needs two majors; for one, run: python -m build -w -C cuda={requests[0]}"
        )
    return requests


def _check_arguments(args: argparse.Namespace) -> None:
    """Refuse whatever can be found wrong before minutes go into compiling."""
    project_folder(args)
    refuse_cuda_setting(args)
    if args.exclude and not args.repair:
        raise ProjectError("--exclude has no effect without --repair", "add --repair")
    if args.install_toolkits:
        require_linux("--install-toolkits", "use NVIDIA's installer, or conda-forge's packages")
    if args.repair:
        require_linux("--repair", "leave it out, since PyPI takes this system's wheels as they are")
    require_package("build", "build")
    if args.repair:
        require_package("auditwheel", "repair")


def _install_missing(requests: list[CudaRequest], configuration: Configuration) -> None:
    """Install each requested toolkit that cannot be found, and the static libraries it lacks."""
    for request in requests:
        if find_toolkit(request) is None:
            from cuwheel._toolchain.toolkit_download import install_toolkit

            install_toolkit(request)
        libraries = linked_libraries(configuration.settings(request.major).all_options())
        with_static_libraries(require_toolkit(request), libraries, install=True)


def _build_wheel(request: CudaRequest, args: argparse.Namespace, scratch: Path) -> InputPath:
    """Build one major's wheel, repair it if asked to, and keep it in the output's ``cuNN/``."""
    say(f"cuwheel: building for CUDA {request}")
    folder = scratch / f"cu{request.major}"
    command = [sys.executable, "-P", "-m", "build", "--wheel", f"--outdir={folder}"]
    torch = installed_torch()
    own_torch = f"{FOR_EVERY_MAJOR}={torch.folder if torch else os.devnull}"
    for setting in (*args.config_setting, f"cuda={request}", own_torch, relay_setting()):
        command.append(f"--config-setting={setting}")
    if args.no_isolation:
        command.append("--no-isolation")
    if is_verbose():
        command.append("--verbose")
    variables = dict(os.environ)
    if not args.no_isolation and importlib.util.find_spec("pip"):
        variables = pip_variables()
    # Standard output is kept for the merged wheel's path.
    status = relay([*command, args.project.absolute()], variables)
    if status:
        raise CompileError(f"the CUDA {request} build failed; the cause is above")
    (path,) = folder.glob("*.whl")
    with open_wheel(path) as wheel:
        if not wheel.recorded_builds():
            raise ProjectError(
                f"{path.name} does not record a CUDA build, so -C cuda={request} had no effect",
                _no_record_hint(wheel),
            )
    if args.repair:
        say(f"cuwheel: repairing {path.name}")
        with working("repairing"):
            path, copied = repair_wheel(path, folder / "repaired", args.exclude)
        for library in copied:
            say(f"cuwheel: {library}")
    kept = args.output_dir / folder.name / path.name
    kept.parent.mkdir(exist_ok=True)
    path.replace(kept)
    set_aside_superseded(kept)
    return InputPath(kept, request.major)


def _no_record_hint(wheel: Wheel) -> str:
    """Say why a wheel has no CUDA build: cuwheel found nothing compiled, or did not build it."""
    if f"{wheel.dist_info}/{build_record.FILE_NAME}" in wheel.archive.members:
        return "it holds nothing compiled; `cuwheel plan` lists the modules that are found"
    return (
        'set build-backend = "cuwheel.backend"; or, with another backend, build each wheel '
        "yourself and run `cuwheel merge`"
    )
