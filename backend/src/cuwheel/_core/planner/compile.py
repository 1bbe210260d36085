"""Steps that compile one C, C++ or CUDA source."""

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cuwheel._core.engine.processes import Processes
from cuwheel._core.engine.stage import plain_name
from cuwheel._core.engine.step import Step, Trace
from cuwheel._core.planner import flags
from cuwheel._core.planner.diagnosis import run_or_fail
from cuwheel._core.planner.includes import trace_includes
from cuwheel._core.planner.launcher import compile_through, launcher_for
from cuwheel._core.planner.workspace import Workspace
from cuwheel._core.settings.model import BuildOptions
from cuwheel._core.toolchain.host import HostCompiler, check_host_compiler, words_in
from cuwheel.errors import ProjectError

# Long steps start first, so that short ones fill the cores at the end.
NVCC_RANK, CYTHON_RANK, BINDING_RANK, HOST_RANK, LINK_RANK = range(1, 6)

_ARCH_FLAG = re.compile(r"(-arch|-code|-gencode|--gpu-architecture|--gpu-code|--generate-code)\b")
_STANDARD = "c++17"
# Link-time optimisation breaks the symbols that hold nvcc's device code, and its generated
# host code draws a pedantic warning on every line.
_NOT_UNDER_NVCC = re.compile(r"-std=.*|-flto.*|-ffat-lto-objects|-W?pedantic.*")
_ONLY_FOR_CXX = re.compile(r"-std(?:lib)?=.*\+\+.*|-f(?:no-)?(?:rtti|visibility-inlines-hidden)")


class NvccCall(NamedTuple):
    """How every nvcc command of a module starts."""

    start: tuple[str, ...]
    user_flags: tuple[str, ...]
    host: HostCompiler


def nvcc_call(workspace: Workspace, options: BuildOptions) -> NvccCall:
    if flag := next(filter(_ARCH_FLAG.match, options.nvcc_flags), None):
        raise ProjectError(f"{flag} cannot be among the nvcc flags", "set `archs`")
    given = [*words_in("NVCC_PREPEND_FLAGS"), *options.nvcc_flags, *words_in("NVCC_APPEND_FLAGS")]
    named, user_flags = flags.split_off_host_compiler(given)
    host = workspace.nvcc_host(named)
    if not any(flag.endswith("-allow-unsupported-compiler") for flag in user_flags):
        check_host_compiler(host, workspace.toolkit)
    _refuse_shell_characters(host.path)
    start = (workspace.nvcc, f"-ccbin={host.path}", "-Wno-deprecated-gpu-targets")
    return NvccCall(start, tuple(flags.reaching(user_flags, workspace.stage)), host)


def host_step(
    workspace: Workspace,
    source: str,
    output: str,
    options: BuildOptions,
    *,
    subject: str,
    rank: int = HOST_RANK,
    after: tuple[str, ...] = (),
) -> Step:
    """Compile a C or C++ file to an object. Paths are as the stage knows them."""
    is_c = source.endswith(".c")
    compiler = workspace.cc if is_c else workspace.cxx
    given = [flag for flag in options.cxx_flags if not (is_c and _ONLY_FOR_CXX.fullmatch(flag))]
    user_flags = _with_environment(workspace, compiler, "CFLAGS" if is_c else "CXXFLAGS", given)
    standard = [] if is_c else [f"-std={_STANDARD}"]
    start = [compiler.path, *standard, *_host_flags(workspace, compiler, options), *user_flags]
    search_dirs = [*flags.include_dirs_in(start), *compiler.include_dirs]
    launcher = launcher_for(workspace, compiler, nvcc=False)
    return Step(
        tool="cc" if is_c else "c++",
        subject=subject,
        command=(*start, "-c", source, "-o", output),
        perform=_compiling(workspace, [*start, source], search_dirs, launcher),
        inputs=(source, *flags.files_named_in(user_flags, workspace.stage)),
        outputs=(output,),
        context=workspace.host_context(compiler, user_flags),
        after=after,
        rank=rank,
    )


def nvcc_step(
    workspace: Workspace,
    source: str,
    output: str,
    options: BuildOptions,
    *,
    subject: str,
    mode: Sequence[str] | None = None,
    more_outputs: tuple[str, ...] = (),
    after: tuple[str, ...] = (),
) -> Step:
    """Compile a ``.cu`` file. ``mode`` replaces the default, an object for the build's archs."""
    _refuse_shell_characters(source, os.path.realpath(workspace.stage.path(source)))
    call = nvcc_call(workspace, options)
    given = _with_environment(workspace, call.host, "CXXFLAGS", options.cxx_flags)
    host_flags = _host_flags(workspace, call.host, options)
    host_flags += [flag for flag in given if not _NOT_UNDER_NVCC.fullmatch(flag)]
    own = [*call.start, *_standard_flag(given, call.user_flags), *_repeatable(workspace, source)]
    own += flags.through_nvcc(host_flags)
    if workspace.settings.debug:
        own += ["-g", *([] if mode and "-G" in mode else ["-G"])]
    launcher = launcher_for(workspace, call.host, nvcc=True) if mode is None else ()
    if mode is None:
        own += [*workspace.archs.flags, *(["-rdc=true"] if options.rdc else [])]
    start = [*own, *call.user_flags]
    search_dirs = [*flags.include_dirs_in([*host_flags, *call.user_flags]), *call.host.include_dirs]
    user_flags = [*given, *call.user_flags]
    return Step(
        tool="nvcc",
        subject=subject,
        command=(*start, *(["-c"] if mode is None else mode), source, "-o", output),
        perform=_compiling(workspace, [*start, source], search_dirs, launcher),
        inputs=(source, *flags.files_named_in(user_flags, workspace.stage)),
        outputs=(output, *more_outputs),
        context=workspace.host_context(call.host, user_flags) | workspace.nvcc_context,
        after=after,
        rank=NVCC_RANK,
    )


def _compiling(
    workspace: Workspace, scan: Sequence[str], search_dirs: Sequence[str], launcher: Sequence[str]
) -> Callable[[Step, Processes], Trace]:
    def perform(step: Step, _: Processes) -> Trace:
        depfile = f"{step.name}.d"
        if launcher:
            log = compile_through(launcher, workspace, step, depfile, scan)
        else:
            log = run_or_fail(workspace, step, [*step.command, "-MD", "-MF", depfile])
        return trace_includes(workspace.stage, step.command, depfile, search_dirs, log)

    return perform


def _with_environment(
    workspace: Workspace, compiler: HostCompiler, variable: str, given: Sequence[str]
) -> list[str]:
    # The project's flags come last: a distribution's -std must not undo the one the code needs.
    words = [*compiler.flags, *words_in("CPPFLAGS"), *words_in(variable), *given]
    return flags.reaching(words, workspace.stage)


def _host_flags(workspace: Workspace, compiler: HostCompiler, options: BuildOptions) -> list[str]:
    settings = workspace.settings
    words = ["-fPIC", *(["-O0", "-g"] if settings.debug else ["-O2", "-DNDEBUG"])]
    if compiler.family == "gcc":
        words.append("-fno-canonical-system-headers")  # Or it would follow the stage's links.
    folders = [*map(workspace.stage.name_of, options.include_dirs), *workspace.cuda_include_dirs]
    words += [f"-I{folder}" for folder in dict.fromkeys(folders)]
    return words + [f"-D{define}" for define in options.defines]


def _standard_flag(host_flags: Sequence[str], nvcc_flags: Sequence[str]) -> list[str]:
    if any(re.match(r"--?std\b", flag) for flag in nvcc_flags):
        return []
    standards = [flag.removeprefix("-std=") for flag in host_flags if flag.startswith("-std=")]
    name = standards[-1] if standards else _STANDARD
    return [f"-std={name.replace('gnu', 'c').replace('1z', '17').replace('2a', '20')}"]


def _repeatable(workspace: Workspace, source: str) -> list[str]:
    """Without these, nvcc puts its process id and the source's full path into symbol names."""
    words = ["--objdir-as-tempdir"]
    if workspace.toolkit.takes_random_seed:
        name = plain_name(source)
        words += [f"-frandom-seed={name}", f"-Xcudafe=--orig_src_path_name={name}"]
        words += [f"-Xcicc=--orig_src_path_name,{name}"]
    return words


def _refuse_shell_characters(*paths: str) -> None:
    for path in paths:
        if found := re.search(r'[$`"\\\n]', path):
            raise ProjectError(
                f"{path}: nvcc hands this path to a shell, which would act on its {found[0]!r}",
                "rename the file or folder",
            )
