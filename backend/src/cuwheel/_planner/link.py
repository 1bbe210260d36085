"""Steps that link objects into a library."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cuwheel._engine.runner import Runner
from cuwheel._engine.stage import WORK_DIR
from cuwheel._engine.step import Outcomes, Report, Step, unrefined
from cuwheel._planner.depfile import linked_files_in
from cuwheel._planner.diagnosis import run_or_fail, running
from cuwheel._planner.nvcc import nvcc_call, nvcc_start
from cuwheel._planner.nvcc_quoting import through_nvcc
from cuwheel._planner.symbols import check_symbols, needs_any
from cuwheel._planner.target import Kind, SourceFile, Target
from cuwheel._planner.tools import Tools, reads_cuda
from cuwheel._settings.model import BuildOptions
from cuwheel._toolchain.host import HostCompiler
from cuwheel._toolchain.toolchain import Toolchain

# In a link, these add start-up code that changes the arithmetic of the whole process.
_FAST_MATH_FLAG = re.compile(
    r"--?f?fast-math|-funsafe-math-optimizations|-ffp-model=(?:fast|aggressive)|-mdaz-ftz|-mpc\d+"
)
_ALSO_FOR_THE_LINK = re.compile(r"-f(?:openmp|lto|sanitize|profile).*|-pthread|--coverage")
_RUNTIMES = ("cudart", "cudart_static")
_STATIC_RUNTIME, _SHARED_RUNTIME = "-cudart=static", "-cudart=shared"


def shares_runtime(toolchain: Toolchain, options: BuildOptions) -> bool:
    """Whether the CUDA runtime is linked as a shared library."""
    return toolchain.shared_runtime or "cudart" in options.libraries


def toolkit_libraries(toolchain: Toolchain, options: BuildOptions) -> dict[str, Path]:
    """Find those of the ``libraries`` that the toolkit, or NVIDIA's PyPI packages, supply."""
    if toolchain.toolkit is None:
        return {}
    found = {}
    for name in options.libraries:
        path = toolchain.toolkit.library(name)
        if path:
            found[name] = path
    return found


def link_step(
    tools: Tools, target: Target, objects: Sequence[Step], libraries: Sequence[Step]
) -> Step:
    """Return the step that links an extension or a shared library, with those of the plan.

    nvcc links it if any object read a CUDA header, which shows only once they are built.
    """
    names = tuple(step.name for step in objects)
    inputs = tuple(step.name for step in (*objects, *libraries))
    compilers = {step.tool for step in objects}

    def refine(outcomes: Outcomes) -> Step:
        uses_cuda = "nvcc" in compilers
        if not uses_cuda and tools.toolchain.toolkit:
            uses_cuda = any(reads_cuda(outcomes[name].files_read) for name in names)
        if uses_cuda or toolkit_libraries(tools.toolchain, target.options):
            step = _nvcc_link(tools, target, names)
        else:
            step = _host_link(tools, target, names, plain_c=compilers <= {"cc"})
        return replace(step, inputs=inputs)

    return Step("link", target.subject, (), unrefined, inputs, (target.output,), refine=refine)


def debug_link_step(tools: Tools, target: Target, objects: Sequence[Step]) -> Step:
    """Return the step that links objects alone. The linker relocates DWARF faster than Python."""
    compiler = tools.toolchain.cxx
    names = tuple(step.name for step in objects)
    # In a library, hidden symbols no longer show which of them were inline or static.
    join_objects = (compiler.path, "-r", "-nostdlib", "-Wl,-S", *names, "-o", target.symbols)

    def perform(step: Step, runner: Runner) -> Report:
        run_or_fail(tools.toolchain, runner, step, join_objects)
        return Report(run_or_fail(tools.toolchain, runner, step, step.command))

    return Step(
        tool="link",
        subject=target.subject,
        command=(compiler.path, "-shared", "-nodefaultlibs", *names, "-o", target.output),
        perform=perform,
        inputs=names,
        outputs=(target.output, target.symbols),
    )


def weakening_step(tools: Tools, compiled: Step, patterns: Sequence[str]) -> Step:
    """Return the step that copies an object, and makes some of its symbols optional."""
    output = f"{compiled.name}.weak.o"
    flags = [f"--weaken-symbol={pattern}" for pattern in patterns]
    return Step(
        tool="objcopy",
        subject=compiled.subject,
        command=("objcopy", "--wildcard", *flags, compiled.name, output),
        perform=running(tools.toolchain),
        inputs=(compiled.name,),
        outputs=(output,),
    )


def with_nvvm_file_name(tools: Tools, target: Target) -> Target:
    """Return the target, which also links an empty ``libnvvm.so`` if it needs that name.

    NVIDIA's PyPI package has CUDA 12's NVVM only under that name, though its soname is
    ``libnvvm.so.4``. So the binary first asks for ``libnvvm.so``, and the loader then finds the
    soname among what is loaded.
    """
    toolkit = tools.toolchain.toolkit
    if not ("nvvm" in target.options.linked and toolkit and toolkit.major == 12):
        return target
    source = SourceFile(tools.stage.write("nvvm-name.c", b"extern int nothing;\n"))
    soname = BuildOptions(link_flags=("-Wl,-soname,libnvvm.so",))
    empty = Target("nvvm-name", Kind.SHARED_LIBRARY, f"{WORK_DIR}/nvvm-name.so", (source,), soname)
    return replace(target, links=(*target.links, empty))


def _host_link(tools: Tools, target: Target, objects: Sequence[str], plain_c: bool) -> Step:
    compiler = tools.toolchain.cc if plain_c else tools.toolchain.cxx
    command = [compiler.path, "-shared", f"@{tools.response_file(objects)}"]
    command += _flags(tools, target, compiler, "CFLAGS" if plain_c else "CXXFLAGS")
    command += [f"-l{name}" for name in target.options.libraries]
    return _linking(tools, target, objects, [*command, *_depfile_flags(target)])


def _nvcc_link(tools: Tools, target: Target, objects: Sequence[str]) -> Step:
    options = target.options
    cxx = tools.toolchain.cxx
    call = nvcc_call(tools, options)
    compiler = call.host
    start = call.start
    # The newer compiler's C++ library serves the objects of both. nvcc compiles nothing here.
    if isinstance(cxx.found, str) and cxx.family == compiler.family and cxx.major > compiler.major:
        compiler = cxx
        start = nvcc_start(tools, cxx)
    flags = [f"@{tools.response_file(objects)}", f"-L{tools.cuda_libraries(options)}"]
    flags += _flags(tools, target, compiler, "CXXFLAGS")
    flags += [f"-l{name}" for name in options.libraries if name not in _RUNTIMES]
    runtime = _SHARED_RUNTIME if shares_runtime(tools.toolchain, options) else _STATIC_RUNTIME
    # nvcc would put the flags before its inputs, where the linker drops a library as unused.
    # So the objects go with the flags, and its one input is an empty archive.
    command = [*start, "-shared", "--no-device-link", runtime]
    command += through_nvcc([*flags, *_depfile_flags(target)])
    command.append(tools.stage.write("empty.a", b"!<arch>\n"))
    return _linking(tools, target, objects, command)


def _flags(tools: Tools, target: Target, compiler: HostCompiler, variable: str) -> list[str]:
    """Return the link's flags. Compile flags such as -fopenmp and -flto must reach it too."""
    toolchain = tools.toolchain
    compiling = [*compiler.flags, *toolchain.flags_in(variable), *target.options.cxx_flags]
    for flag in target.options.c_flags:
        if _ALSO_FOR_THE_LINK.fullmatch(flag):
            compiling.append(flag)
    flags = [] if toolchain.debug else ["-s"]
    for flag in tools.staged(compiling):
        if flag == "-Ofast":
            flags.append("-O3")
        elif not _FAST_MATH_FLAG.fullmatch(flag):
            flags.append(flag)
    libraries = [part.output for part in target.links if part.kind is Kind.SHARED_LIBRARY]
    if libraries:
        # Also one whose symbols are not used, since it may be there for its initialisers.
        flags += ["-Wl,--push-state,--no-as-needed", *libraries, "-Wl,--pop-state"]
    flags += tools.link_flags(target.options)
    for folder in target.run_paths:
        flags += ["-Xlinker", f"-rpath={folder}"]
    if toolchain.is_release:
        # A release is portable without this flag, and a process must keep to one C++ runtime.
        return [flag for flag in flags if flag != "-static-libstdc++"]
    return flags


def _depfile_flags(target: Target) -> list[str]:
    return ["-Xlinker", f"--dependency-file={target.output}.d"]


def _linking(tools: Tools, target: Target, objects: Sequence[str], command: Sequence[str]) -> Step:
    def perform(step: Step, runner: Runner) -> Report:
        log = run_or_fail(tools.toolchain, runner, step, step.command)
        # Only the linked binary shows what it calls, through any header or archive.
        may_share = target.shares_runtime_with and _STATIC_RUNTIME in step.command
        if may_share and needs_any(runner, target.output, target.shares_runtime_with):
            again = list(step.command)
            again[again.index(_STATIC_RUNTIME)] = _SHARED_RUNTIME
            log = run_or_fail(tools.toolchain, runner, step, again)
        listed = linked_files_in(tools.stage.path(f"{target.output}.d"))
        # Link-time optimisation lists temporary files that are gone by now.
        linked = [name for name in listed if os.path.isfile(tools.stage.path(name))]
        flags = [*tools.link_flags(target.options), *target.options.cxx_flags]
        check_symbols(runner, target, objects, linked, flags)
        if any(name.endswith("/crtfastmath.o") for name in linked):
            log += (
                f"cuwheel: warning: {target.subject} was linked with -ffast-math or its like, so "
                "importing it turns subnormal numbers to 0 in the whole process\n"
            )
        return Report(log)

    return Step(
        tool="link",
        subject=target.subject,
        command=(*command, "-o", target.output),
        perform=perform,
        inputs=tuple(objects),
        outputs=(target.output,),
        context=_link_context(target),
    )


def _link_context(target: Target) -> dict[str, str]:
    """Return what decides the outcome of a link, apart from its command and its inputs."""
    context = {"the kind of target": target.kind.name}
    if target.shares_runtime_with:
        context["the calls that share the CUDA runtime"] = target.shares_runtime_with
    exports = target.torch_exports
    if exports:
        known = (exports.torch.version, exports.torch.commit, *sorted(exports.files))
        context["PyTorch's libraries"] = " ".join(known)
    return context
