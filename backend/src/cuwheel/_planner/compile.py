"""Steps that compile one C or C++ file, and what nvcc's steps have in common with them."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from cuwheel._console.messages import say
from cuwheel._engine.runner import Runner
from cuwheel._engine.step import Report, Step
from cuwheel._planner.compiler_prefix import prefix_context
from cuwheel._planner.depfile import headers_in
from cuwheel._planner.diagnosis import LateCompileError, run_or_fail
from cuwheel._planner.neutral_paths import renaming_flags
from cuwheel._planner.target import SourceFile
from cuwheel._planner.tools import Tools
from cuwheel._settings.model import BuildOptions
from cuwheel._toolchain.host import HostCompiler
from cuwheel.errors import CompileError

CXX_STANDARD = "c++17"

_DEPENDENCY_FLAG = re.compile(r"-MM?D|-MP|-M[FTQ].+|-Wp,-MM?D,[^,]+|--write-(?:user-)?dependencies")
_ONLY_FOR_CXX = re.compile(r"-std(?:lib)?=.*\+\+.*|-f(?:no-)?(?:rtti|visibility-inlines-hidden)")


def host_step(
    tools: Tools, source: SourceFile, output: str, options: BuildOptions, after: tuple[str, ...]
) -> Step:
    """Return the step that compiles a C or C++ file to an object."""
    if source.name.endswith(".c"):
        tool = "cc"
        compiler = tools.toolchain.cc
        start = [compiler.path]
        given = user_flags(tools, compiler, "CFLAGS", c_flags_of(options))
    else:
        tool = "c++"
        compiler = tools.toolchain.cxx
        start = [compiler.path, f"-std={CXX_STANDARD}"]
        given = user_flags(tools, compiler, "CXXFLAGS", options.cxx_flags)
    start += own_flags(tools, compiler, options)
    start += given
    start += renaming_flags(compiler, start)
    if source.name.endswith(".cu"):
        start += ["-x", "c++"]
    prefix = tools.prefix.words(compiler, nvcc=False)
    return Step(
        tool=tool,
        subject=source.subject,
        command=(*start, "-c", source.name, "-o", output),
        perform=compiling(tools, compiler, prefix),
        context=prefix_context(prefix),
        inputs=(source.name, *source.members),
        outputs=(output,),
        after=after,
        seconds=source.rank.value,
    )


def c_flags_of(options: BuildOptions) -> list[str]:
    """Return the settings' flags for a C file."""
    for_both = [flag for flag in options.cxx_flags if not _ONLY_FOR_CXX.fullmatch(flag)]
    return [*for_both, *options.c_flags]


def with_any_fallback(
    source: SourceFile, options: BuildOptions, step_for: Callable[[BuildOptions], Step]
) -> Step:
    """Return a source's step. One with a fallback tries both, so the cache remembers a failure."""
    first = step_for(options)
    if source.fallback is None:
        return first
    second = step_for(source.fallback.options)
    notice = source.fallback.notice

    def perform(_: Step, runner: Runner) -> Report:
        try:
            return first.perform(first, runner)
        except LateCompileError:
            raise
        except CompileError as error:
            # Show the first error now: if the source is at fault, the second try fails too.
            cause = re.search(r".*\berror\b.*", error.message)
            say(f"cuwheel: {notice} {cause[0] if cause else ''}")
            return second.perform(second, runner)

    command = (*first.command, "or", *second.command)
    return replace(first, command=command, perform=perform)


def own_flags(tools: Tools, compiler: HostCompiler, options: BuildOptions) -> list[str]:
    """Return the host flags that cuwheel writes: its defaults, the include path and macros."""
    flags = ["-fPIC", "-O0", "-g"] if tools.toolchain.debug else ["-fPIC", "-O2"]
    if not (tools.toolchain.debug or options.keeps_asserts):
        flags.append("-DNDEBUG")
    if compiler.family == "gcc":
        flags.append("-fno-canonical-system-headers")  # Or it would follow the stage's links.
        # Or the loader would give all modules of a process one copy of each inline static.
        flags.append("-fno-gnu-unique")
    flags += tools.include_flags(compiler, options)
    # Of two definitions of one macro, the later wins.
    latest = {define.partition("=")[0]: define for define in options.defines}
    return flags + [f"-D{define}" for define in latest.values()]


def user_flags(
    tools: Tools, compiler: HostCompiler, variable: str, from_settings: Sequence[str]
) -> list[str]:
    """Return the host flags that the user gave, in variables and in the settings."""
    from_variables = tools.toolchain.flags_in("CPPFLAGS") + tools.toolchain.flags_in(variable)
    # The project's flags come last: a distribution's -std must not undo the one the code needs.
    return tools.staged(
        without_dependency_flags([*compiler.flags, *from_variables, *from_settings])
    )


def compiling(
    tools: Tools, compiler: HostCompiler, prefix: Sequence[str]
) -> Callable[[Step, Runner], Report]:
    """Return the ``perform`` of a compile, which reports the headers that it included."""

    def perform(step: Step, runner: Runner) -> Report:
        depfile = f"{step.name}.d"
        if prefix:
            log = tools.prefix.compile(prefix, compiler, runner, step)
        else:
            command = [*step.command, "-MD", "-MF", depfile]
            log = run_or_fail(tools.toolchain, runner, step, command)
        return Report(log, headers_in(tools.stage.path(depfile)))

    return perform


def without_dependency_flags(flags: Iterable[str]) -> list[str]:
    """Drop ``-MMD`` and its kin, which would override the dependency file that cuwheel asks for."""
    kept = []
    words = iter(flags)
    for flag in words:
        if flag in ("-MF", "-MT", "-MQ"):
            next(words, None)  # Its value is the next word.
        elif not _DEPENDENCY_FLAG.fullmatch(flag):
            kept.append(flag)
    return kept
