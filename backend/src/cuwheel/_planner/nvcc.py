"""Steps that compile one ``.cu`` file: to an object, to a fatbin, or to PTX."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cuwheel._engine.runner import Runner
from cuwheel._engine.step import Report, Step
from cuwheel._planner.compile import (
    CXX_STANDARD,
    compiling,
    own_flags,
    user_flags,
    without_dependency_flags,
)
from cuwheel._planner.compiler_prefix import prefix_context
from cuwheel._planner.device_code import (
    LTO_FLAGS,
    arch_flags,
    archs_of,
    compression_flags,
    is_relocatable,
)
from cuwheel._planner.diagnosis import run_or_fail
from cuwheel._planner.neutral_paths import linked_compiler, with_linked_folders
from cuwheel._planner.nvcc_quoting import (
    plain_name,
    refuse_shell_characters,
    through_nvcc,
    without_expansion,
)
from cuwheel._planner.nvcc_threads import with_threads
from cuwheel._planner.target import Rank, SourceFile, Target
from cuwheel._planner.tools import Tools
from cuwheel._settings.model import BuildOptions
from cuwheel._toolchain.archs import Archs
from cuwheel._toolchain.host import HostCompiler, allows_any_host_compiler, check_host_compiler
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel.errors import ProjectError

ARCH_FLAG = re.compile(r"(-arch|-code|-gencode|--gpu-architecture|--gpu-code|--generate-code)\b")
_HOST_FLAG = re.compile(r"(?:-ccbin|--compiler-bindir)(?:=(.*))?")
# Link-time optimisation breaks the symbols that hold nvcc's device code, and its generated
# host code draws a pedantic warning on every line.
_NOT_UNDER_NVCC = re.compile(r"-std=.*|-flto.*|-ffat-lto-objects|-W?pedantic.*")
_DRAFT_STANDARDS = {"0x": "11", "1y": "14", "1z": "17", "2a": "20", "2b": "23", "2c": "26"}
# A fatbin has no host code, so a static kernel would be reported as never referenced.
_UNREFERENCED_IS_FINE = "-diag-suppress=177"


class NvccCall(NamedTuple):
    """How every nvcc command of a target starts, the user's flags for it, and its host compiler."""

    start: tuple[str, ...]
    user_flags: tuple[str, ...]
    host: HostCompiler


def nvcc_host_compiler(toolchain: Toolchain, options: BuildOptions) -> HostCompiler:
    """Return the compiler that ``-ccbin`` names among nvcc's flags, else the toolchain's."""
    named, _ = _split_off_host_compiler(toolchain, options)
    return toolchain.named_host(named) if named else toolchain.cuda_host


def user_nvcc_flags(toolchain: Toolchain, options: BuildOptions) -> list[str]:
    """Return the user's flags for nvcc, from the settings and from nvcc's two variables."""
    before = toolchain.flags_in("NVCC_PREPEND_FLAGS")
    after = toolchain.flags_in("NVCC_APPEND_FLAGS")
    return [*before, *options.nvcc_flags, *after]


def refuse_arch_flags(options: BuildOptions) -> None:
    """Refuse archs among the ``nvcc-flags``, where the build record would not know of them."""
    for flag in options.nvcc_flags:
        if ARCH_FLAG.match(flag):
            raise ProjectError(f"{flag} cannot be among the nvcc flags", "set `archs`")


def nvcc_call(tools: Tools, options: BuildOptions) -> NvccCall:
    """Choose and check the host compiler, and gather the user's flags for nvcc."""
    refuse_arch_flags(options)
    toolchain = tools.toolchain
    _, flags = _split_off_host_compiler(toolchain, options)
    host = nvcc_host_compiler(toolchain, options)
    if not allows_any_host_compiler(flags):
        check_host_compiler(host, toolchain.require_toolkit())
    flags = with_linked_folders(tools.stage, host, tools.staged(without_dependency_flags(flags)))
    return NvccCall(nvcc_start(tools, host), tuple(without_expansion(flags)), host)


def nvcc_start(tools: Tools, host: HostCompiler) -> tuple[str, ...]:
    """Return the first words of a command that runs nvcc with this host compiler."""
    path = linked_compiler(tools.stage, host)
    refuse_shell_characters(path)
    return tools.nvcc, f"-ccbin={path}", "-Wno-deprecated-gpu-targets"


def nvcc_object_step(
    tools: Tools, source: SourceFile, output: str, options: BuildOptions, after: tuple[str, ...]
) -> Step:
    """Return the step that compiles a ``.cu`` file to an object, for every arch."""
    flags = arch_flags(tools.toolchain, options)
    archs = archs_of(tools.toolchain, options)
    return nvcc_step(tools, source, output, options, after, flags, archs)


def nvcc_step(
    tools: Tools,
    source: SourceFile,
    output: str,
    options: BuildOptions,
    after: tuple[str, ...],
    flags: Sequence[str],
    archs: Archs,
) -> Step:
    """Return the step that compiles a ``.cu`` file to an object, with flags for those archs."""
    step = _step(tools, source, output, options, after, "-c", flags)
    return with_threads(step, archs, user_nvcc_flags(tools.toolchain, options))


def fatbin_step(tools: Tools, target: Target) -> Step:
    """Return the step that compiles a target's one source to a fatbin, and keeps its PTX."""
    archs = archs_of(tools.toolchain, target.options)
    kept = f"{target.output}.kept"
    flags = [_UNREFERENCED_IS_FINE, "--keep", f"--keep-dir={kept}", *archs.flags]
    step = _device_code_step(tools, target, "-fatbin", flags)
    step = with_threads(step, archs, user_nvcc_flags(tools.toolchain, target.options))
    ending = f".compute_{archs.newest}.ptx"

    def perform(ready: Step, runner: Runner) -> Report:
        folder = Path(tools.stage.path(kept))
        folder.mkdir(exist_ok=True)
        # No -MD: nothing reads this step's headers, and nvcc would preprocess once more for it.
        log = run_or_fail(tools.toolchain, runner, ready, ready.command)
        # nvcc names the arch in the file's name only if there are several.
        files = list(folder.glob(f"*{ending}")) or list(folder.glob("*.ptx"))
        files[0].replace(tools.stage.path(target.ptx))
        return Report(log)

    return replace(step, perform=perform, outputs=(target.output, target.ptx))


def ptx_step(tools: Tools, target: Target) -> Step:
    """Return the step that compiles a target's one source to PTX, and shows no warning."""
    flags = ["-w", f"-arch=compute_{archs_of(tools.toolchain, target.options).newest}"]
    step = _device_code_step(tools, target, "-ptx", flags)

    def perform(ready: Step, runner: Runner) -> Report:
        return Report("", step.perform(ready, runner).files_read)

    return replace(step, perform=perform)


def _device_code_step(tools: Tools, target: Target, mode: str, flags: Sequence[str]) -> Step:
    (source,) = target.sources
    return _step(tools, source, target.output, target.options, target.after, mode, flags)


def _step(
    tools: Tools,
    source: SourceFile,
    output: str,
    options: BuildOptions,
    after: tuple[str, ...],
    mode: str,
    mode_flags: Sequence[str],
) -> Step:
    host = nvcc_host_compiler(tools.toolchain, options)
    # ccache and its kin know objects only, and keep none of nvcc's other files.
    is_plain_object = mode == "-c" and "--keep" not in mode_flags
    prefix = tools.prefix.words(host, nvcc=True) if is_plain_object else ()
    return Step(
        tool="nvcc",
        subject=source.subject,
        command=nvcc_command(tools, source, output, options, mode, mode_flags),
        perform=compiling(tools, host, prefix),
        context=prefix_context(prefix),
        inputs=(source.name, *source.members),
        outputs=(output,),
        after=after,
        seconds=Rank.NVCC.value,
    )


def nvcc_command(
    tools: Tools,
    source: SourceFile,
    output: str,
    options: BuildOptions,
    mode: str,
    mode_flags: Sequence[str],
) -> tuple[str, ...]:
    """Return the command that takes a source as far as a ``mode`` such as ``-c`` or ``-E``."""
    refuse_shell_characters(source.name)
    refuse_shell_characters(os.path.realpath(tools.stage.path(source.name)))
    call = nvcc_call(tools, options)
    given = user_flags(tools, call.host, "CXXFLAGS", options.cxx_flags)
    host_flags = own_flags(tools, call.host, options)
    host_flags += [flag for flag in given if not _NOT_UNDER_NVCC.fullmatch(flag)]
    start = [
        *call.start,
        *standard_flag(given, call.user_flags),
        *_reproducible_flags(tools, call.host, source.name),
    ]
    start += through_nvcc(with_linked_folders(tools.stage, call.host, host_flags))
    if tools.toolchain.debug:
        start.append("-g")
        if "-G" not in call.user_flags:
            start.append("-G")
    start += mode_flags
    if mode != "-ptx":
        start += compression_flags(tools.toolchain, call.user_flags)
    if is_relocatable(options):
        start.append("-rdc=true")
    # nvcc refuses -dlto beside -gencode, whose code=lto_NN says the same.
    start += [flag for flag in call.user_flags if flag not in LTO_FLAGS]
    if not source.name.endswith(".cu"):
        start.append("--x=cu")
    return (*start, mode, source.name, "-o", output)


def _split_off_host_compiler(
    toolchain: Toolchain, options: BuildOptions
) -> tuple[str | None, list[str]]:
    """Return the value of ``-ccbin``, and the user's other flags for nvcc."""
    compiler = None
    others = []
    words = iter(user_nvcc_flags(toolchain, options))
    for word in words:
        found = _HOST_FLAG.fullmatch(word)
        if found:
            compiler = found[1] or next(words, None)  # -ccbin=g++, or -ccbin g++.
        else:
            others.append(word)
    return compiler, others


def standard_flag(host_flags: Sequence[str], nvcc_flags: Sequence[str]) -> list[str]:
    """Give nvcc the C++ standard of the host flags, unless its own flags name one."""
    if any(re.match(r"--?std\b", flag) for flag in nvcc_flags):
        return []
    standards = [flag.removeprefix("-std=") for flag in host_flags if flag.startswith("-std=")]
    name = standards[-1] if standards else CXX_STANDARD
    year = name.partition("++")[2]
    return [f"-std=c++{_DRAFT_STANDARDS.get(year, year)}"]


def _reproducible_flags(tools: Tools, host: HostCompiler, source: str) -> list[str]:
    """Return the flags that keep nvcc's process id and the source's full path out of symbols.

    NVIDIA does not document them all, so an nvcc that refuses them goes without.
    """

    def naming(name: str) -> list[str]:
        inner = [f"-Xcudafe=--orig_src_path_name={name}", f"-Xcicc=--orig_src_path_name,{name}"]
        return [f"-frandom-seed={name}", *inner]

    flags = ["--objdir-as-tempdir"]
    if tools.toolchain.nvcc_accepts(naming("trial.cu"), host.path):
        flags += naming(plain_name(source))
    return flags
