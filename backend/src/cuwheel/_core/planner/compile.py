"""Steps that compile one C or C++ file, and what nvcc's steps have in common with them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from cuwheel._core.console import say
from cuwheel._core.engine.processes import Processes
from cuwheel._core.engine.step import Step, Trace
from cuwheel._core.flag_paths import PathRole, paths_with_role
from cuwheel._core.planner.compiler_prefix import compile_through, prefix_for
from cuwheel._core.planner.diagnosis import run_or_fail
from cuwheel._core.planner.includes import trace_includes
from cuwheel._core.planner.target import SourceFile
from cuwheel._core.planner.tools import Tools
from cuwheel._core.settings.model import BuildOptions
from cuwheel._core.toolchain.host import HostCompiler
from cuwheel.errors import CompileError

CXX_STANDARD = "c++17"

_ONLY_FOR_CXX = re.compile(r"-std(?:lib)?=.*\+\+.*|-f(?:no-)?(?:rtti|visibility-inlines-hidden)")


def host_step(
    tools: Tools, source: SourceFile, output: str, options: BuildOptions, after: tuple[str, ...]
) -> Step:
    """Return the step that compiles a C or C++ file to an object."""
    if source.name.endswith(".c"):
        tool, compiler, standard = "cc", tools.toolchain.cc, []
        for_c = [flag for flag in options.cxx_flags if not _ONLY_FOR_CXX.fullmatch(flag)]
        given = user_flags(tools, compiler, "CFLAGS", for_c)
    else:
        tool, compiler, standard = "c++", tools.toolchain.cxx, [f"-std={CXX_STANDARD}"]
        given = user_flags(tools, compiler, "CXXFLAGS", options.cxx_flags)
    start = [compiler.path, *standard, *own_flags(tools, compiler, options), *given]
    prefix = prefix_for(tools.toolchain, compiler, nvcc=False)
    return Step(
        tool=tool,
        subject=source.subject,
        command=(*start, "-c", source.name, "-o", output),
        perform=compiling(tools, compiler, [*start, source.name], start, prefix),
        inputs=(source.name, *tools.files_named_in(given)),
        outputs=(output,),
        context=tools.context(compiler, given, nvcc=False),
        programs=tools.programs(compiler, nvcc=False),
        after=after,
        rank=source.rank,
    )


def with_fallback(first: Step, second: Step, notice: str) -> Step:
    """Return one step that tries both, so that the cache remembers where the first fails."""

    def perform(_: Step, processes: Processes) -> Trace:
        try:
            return first.perform(first, processes)
        except CompileError as error:
            # If the fault is the source's own, its author need not wait to hear of it.
            cause = re.search(r".*\berror\b.*", error.message)
            say(f"cuwheel: {notice} {cause[0] if cause else ''}")
            return second.perform(second, processes)

    command = (*first.command, "or", *second.command)
    return replace(first, command=command, inputs=first.inputs + second.inputs, perform=perform)


def own_flags(tools: Tools, compiler: HostCompiler, options: BuildOptions) -> list[str]:
    """Return the host flags that cuwheel writes: its defaults, the include path and macros."""
    flags = ["-fPIC", "-O0", "-g"] if tools.toolchain.debug else ["-fPIC", "-O2", "-DNDEBUG"]
    if compiler.family == "gcc":
        flags.append("-fno-canonical-system-headers")  # Or it would follow the stage's links.
    folders = [*map(tools.stage.name_of, options.include_dirs), *tools.cuda_include_dirs]
    flags += [f"-I{folder}" for folder in dict.fromkeys(folders)]
    return flags + [f"-D{define}" for define in options.defines]


def user_flags(
    tools: Tools, compiler: HostCompiler, variable: str, from_settings: Sequence[str]
) -> list[str]:
    """Return the host flags that the user gave, in variables and in the settings."""
    from_variables = tools.toolchain.flags_in("CPPFLAGS") + tools.toolchain.flags_in(variable)
    # The project's flags come last: a distribution's -std must not undo the one the code needs.
    return tools.staged([*compiler.flags, *from_variables, *from_settings])


def compiling(
    tools: Tools,
    compiler: HostCompiler,
    scan: Sequence[str],
    flags: Sequence[str],
    prefix: Sequence[str],
) -> Callable[[Step, Processes], Trace]:
    """Return the ``perform`` of a compile. ``scan`` is its command with no mode or output."""

    def perform(step: Step, processes: Processes) -> Trace:
        depfile = f"{step.name}.d"
        if prefix:
            log = compile_through(prefix, tools.toolchain, processes, step, depfile, scan)
        else:
            command = [*step.command, "-MD", "-MF", depfile]
            log = run_or_fail(tools.toolchain, processes, step, command)
        searched = [*paths_with_role(flags, PathRole.HEADER_FOLDER), *compiler.include_dirs]
        epoch = tools.toolchain.environment.get("SOURCE_DATE_EPOCH", "")
        return trace_includes(tools.stage, step.command, depfile, searched, log, epoch)

    return perform
