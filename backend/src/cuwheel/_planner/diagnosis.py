"""Turn a tool's failure into an error with its output and, where one is known, the remedy."""

import re
import signal
from collections.abc import Callable, Sequence

from cuwheel._engine.recorder.log import ToolHabits
from cuwheel._engine.runner import Runner
from cuwheel._engine.stage import WORK_DIR, Stage
from cuwheel._engine.step import KilledError, Report, Step
from cuwheel._toolchain.driver_limit import driver_limit
from cuwheel._toolchain.parts import part_with_header, part_with_library, remedy_for
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel._torch.installation import HEADER_NAME
from cuwheel._torch.matching_toolkit import INCLUDED_PARTS, lacks_included_parts
from cuwheel.errors import CompileError

HABITS = ToolHabits(ignore_the_clock=("cicc", "cudafe++"))
"""The clock cannot reach the output of NVIDIA's front ends: ``__DATE__`` is expanded before."""
_KILLED_HINT = "it was killed, most often for want of memory; lower `jobs`, as in -C jobs=1"

NOT_IN_A_RELEASE = (
    "a release does not see this machine's headers and libraries, so name the library's "
    "conda-forge package in `host-requires` under [tool.cuwheel.release]"
)

_UNITY_FILE = f"{WORK_DIR}/unity-"
_CLASH = re.compile(r"redefin|redeclar|conflicting|ambiguous|already been|more than one instance")
_UNITY_HINT = (
    "with `unity`, these sources see one another's static names; if two clash, rename one, or set "
    'unity = false under [tool.cuwheel.files."<its path>"]'
)

_KILLED = re.compile(
    r"Killed signal|(?:^|: )Killed$|due to signal 9\b|out of memory allocating"
    r"|virtual memory exhausted|LLVM ERROR: out of memory",
    re.M,
)
_AFTER_PARSING = re.compile(
    r"^(?:ptxas|fatbinary)\b.*\b(?:error|fatal)\b|^nvcc error\s*: '(?:[^']*/)?ptxas'", re.M
)
_MAY_WRITE_LINES = re.compile(
    r"-G$|--device-debug|--?(?:lineinfo|generate-line-info|optf|options-file)"
)
_MAY_ASK_PROCESSOR = re.compile(
    r"=native|(?:^|[=,'])(?:@(?!\.cuwheel/)|-optf|--options-file|--?specs|--config)"
)
# With threads, nvcc goes on after the preprocessor's error, and then misses its own working file.
_NOT_PREPROCESSED = re.compile(r"(?<=\n)fatal +: Could not open input file .*\.ii\n")
_MISSING_HEADER = re.compile(r"error: '?([^\s:']+)(?:: No such file|' file not found)")
_MISSING_LIBRARY = re.compile(r"(?:cannot find|unable to find library) -l([\w+.-]+)")
_NO_CUDA_CONTEXT = re.compile(r'"at::cuda" has no member|(?:member of|namespace) .at::cuda.(?!:)')
_MISSING_PXD = re.compile(r"'([\w/]+)\.pxd' not found")
_CUDA_HEADER = re.compile(
    r"(?:cub|cuda|nv|thrust)/.*|(?:cuda(?:_(?:runtime(?:_api)?|fp16|bf16|fp8))?|cooperative_groups"
    r"|driver_types|vector_types|device_launch_parameters|cuComplex)\.h"
)
# Causes that the output alone shows, each with its remedy.
_REMEDIES = {
    r"Unresolved extern function|requires separate compilation": (
        "device code that calls into another file needs `rdc = true`"
    ),
    r"(?:unrecognized|unknown) (?:option|argument).*--dependency-file": (
        "the linker is too old: cuwheel needs binutils 2.35 or newer, lld or mold"
    ),
    r'exception specification is incompatible.*\s*.*"(?:cospi|sinpi|rsqrt)f?"': (
        "this glibc declares maths functions that this CUDA's headers declare otherwise; use a "
        "newer CUDA, or build on a system with an older glibc"
    ),
    r"Value '\S+' is not defined for option 'std'": (
        "this nvcc lacks that C++ standard; add -std=c++20 to `nvcc-flags`, which leaves the "
        "standard of the .cpp files as it is"
    ),
    r"elfLink linker library load error": (
        "-dlto needs libnvvm, which this toolkit lacks; use a whole one, such as "
        "`cuwheel toolkit install` brings"
    ),
    r"relocation truncated to fit|relocation \S+ out of range": (
        "one binary can hold 2 GiB of code and data at most; build for fewer `archs`, split "
        "the module, or under CUDA 12 set `compress = true`"
    ),
}


class LateCompileError(CompileError):
    """A compile failed for a reason that no other header would cure, such as one of ptxas's."""


class KilledCompileError(LateCompileError, KilledError):
    """A compiler was killed, so the engine tries it again."""


def run_or_fail(
    toolchain: Toolchain,
    runner: Runner,
    step: Step,
    command: Sequence[str],
) -> str:
    """Run one of a step's commands and return what it printed, or raise with a hint."""
    note_line_information(runner, command)
    status, output = runner.run(command, HABITS)
    fail_unless_ok(toolchain, runner.stage, step, status, output)
    note_processor_flags(runner, command)
    return output


def note_line_information(runner: Runner, command: Sequence[str]) -> None:
    """Have nvcc write the same line information whether or not its step is watched."""
    if any(_MAY_WRITE_LINES.match(word) for word in command):
        runner.writes_line_information = True


def note_processor_flags(runner: Runner, command: Sequence[str]) -> None:
    """Make the processor a dependency under -march=native, which asks it with no call to watch.

    That flag may also come from a script or from a file of flags.
    """
    if runner.seen.scripts or any(_MAY_ASK_PROCESSOR.search(word) for word in command):
        runner.seen.asked_processor = True


def running(toolchain: Toolchain) -> Callable[[Step, Runner], Report]:
    """Return the ``perform`` of a step that only runs its command."""

    def perform(step: Step, runner: Runner) -> Report:
        return Report(run_or_fail(toolchain, runner, step, step.command))

    return perform


def fail_unless_ok(toolchain: Toolchain, stage: Stage, step: Step, status: int, output: str) -> str:
    """Return the output of a tool that succeeded."""
    if status:
        killed = status in (-signal.SIGKILL, 137)  # A shell reports SIGKILL as 128 + 9.
        raise failure(toolchain, step, stage.with_real_paths(output), killed)
    return output


def failure(toolchain: Toolchain, step: Step, output: str, killed: bool = False) -> CompileError:
    """Return the error for a step whose tool printed ``output`` and failed."""
    shown = _said_once(output).strip("\n")
    message = f"{step.title} failed:\n{shown}" if shown else f"{step.title} failed"
    if killed or _KILLED.search(output):
        return KilledCompileError(message, _KILLED_HINT)
    if _AFTER_PARSING.search(output):
        return LateCompileError(message, _remedy(toolchain, output))
    is_unity = step.tool in ("cc", "c++", "nvcc") and step.inputs[0].startswith(_UNITY_FILE)
    if is_unity and _CLASH.search(output):
        return CompileError(message, _UNITY_HINT)
    return CompileError(message, _remedy(toolchain, output))


def _said_once(output: str) -> str:
    """Cut an output that only repeats itself, since each of nvcc's threads meets the same error."""
    output = _NOT_PREPROCESSED.sub("", output)
    # A text that repeats itself is found again inside two copies of it, one period from the start.
    period = (output * 2).find(output, 1)
    once = output[:period]
    return once if once.endswith("\n") else output


def _remedy(toolchain: Toolchain, output: str) -> str:
    header = _first_group(_MISSING_HEADER, output)
    library = _first_group(_MISSING_LIBRARY, output)
    remedy = _remedy_in_cuda(toolchain, output, header, library)
    if remedy:
        return remedy
    if header:
        return _remedy_for_header(toolchain, header)
    if library and toolchain.is_release:
        return f"{NOT_IN_A_RELEASE}, or add the folder of a portable build to `library-dirs`"
    if library:
        return "install that library, or add its folder to `library-dirs`"
    pxd = _first_group(_MISSING_PXD, output)
    if pxd:
        return (
            f"add the package that holds {pxd}.pxd to [build-system] requires, or its folder "
            "to `include-dirs`"
        )
    for cause, remedy in _REMEDIES.items():
        if re.search(cause, output):
            return remedy
    return ""


def _remedy_in_cuda(toolchain: Toolchain, output: str, header: str, library: str) -> str:
    """Return the remedy if what is missing is the toolkit, or a part of it."""
    toolkit = toolchain.toolkit
    part = None
    if library:
        part = part_with_library(library)
    elif header:
        part = part_with_header(header)
    if toolkit is None:
        if not part and not _CUDA_HEADER.fullmatch(header):
            return ""
        limit = driver_limit()
        if limit:
            return f"that is part of CUDA, and {limit}: {limit.remedy}"
        return (
            'that is part of CUDA: set cuda = "13" under [tool.cuwheel], or pass -C cuda=13; '
            'to leave the module out of a CPU build, give it without-cuda = "skip"'
        )
    is_included_by_aten = part and header and part.name in INCLUDED_PARTS
    is_for_aten = is_included_by_aten or _NO_CUDA_CONTEXT.search(output)
    if toolchain.torch and is_for_aten and lacks_included_parts(toolkit):
        return (
            "most of at::cuda needs the headers of cuBLAS, cuSOLVER and cuSPARSE: run `cuwheel "
            f"toolkit install {toolkit.release} --torch {toolchain.torch.release}`"
        )
    if part is None or (part.libraries and toolkit.library(part.libraries[0])):
        return ""
    return f"the toolkit at {toolkit.root} lacks {part.name}: {remedy_for(part, toolkit.release)}"


def _remedy_for_header(toolchain: Toolchain, header: str) -> str:
    if header == "Python.h":
        return (
            "install Python's headers, which are python3-dev on Debian and Ubuntu; a kernel module "
            "gets none, so if this is another kind, set its `binding`"
        )
    if header.startswith("numpy/"):
        return "add numpy to [build-system] requires"
    if header.startswith(("pybind11/", "nanobind/")):
        name = header.partition("/")[0]
        return (
            f'set binding = "{name}" in a module\'s table; a shared library takes '
            f'"{{site}}/{name}/include" in `include-dirs`'
        )
    if HEADER_NAME.match(header):
        if toolchain.torch and not (toolchain.torch.include_dir / header).exists():
            return f"{toolchain.torch} has no such header"
        return (
            'set binding = "torch" in the module\'s table; a shared library serves every PyTorch '
            "release, so it gets no such header"
        )
    if toolchain.is_release:
        return f"{NOT_IN_A_RELEASE}; a header of your own must be in the sdist"
    return "put the header beside the sources or in _include/, or add to `include-dirs`"


def _first_group(pattern: re.Pattern[str], output: str) -> str:
    found = pattern.search(output)
    return found[1] if found else ""
