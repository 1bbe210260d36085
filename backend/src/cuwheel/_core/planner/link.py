"""Steps that link objects into a library, and the device link before that."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from cuwheel._core.engine.processes import Processes
from cuwheel._core.engine.stage import WORK_DIR
from cuwheel._core.engine.step import Outcomes, Step, Trace
from cuwheel._core.flag_paths import PathRole, paths_with_role
from cuwheel._core.planner.diagnosis import run_or_fail
from cuwheel._core.planner.nvcc import nvcc_call, through_nvcc
from cuwheel._core.planner.symbols import check_symbols
from cuwheel._core.planner.target import Kind, Rank, Target
from cuwheel._core.planner.tools import CUDA_HEADERS, Tools
from cuwheel._core.settings.model import BuildOptions
from cuwheel._core.toolchain.host import HostCompiler
from cuwheel._core.toolchain.toolchain import Toolchain

_RUNTIMES = ("cudart", "cudart_static")


def shares_runtime(toolchain: Toolchain, options: BuildOptions) -> bool:
    """Whether the CUDA runtime is linked as a shared library."""
    return toolchain.shared_runtime or "cudart" in options.libraries


def toolkit_libraries(toolchain: Toolchain, options: BuildOptions) -> dict[str, Path]:
    """Find those of the ``libraries`` that the toolkit, or NVIDIA's PyPI packages, supply."""
    toolkit = toolchain.toolkit
    found = {name: toolkit.library(name) for name in options.libraries} if toolkit else {}
    return {name: path for name, path in found.items() if path}


def link_step(tools: Tools, target: Target, objects: Sequence[Step]) -> Step:
    """Return the step that links an extension or a shared library.

    nvcc links it if any object read a CUDA header, which shows only once they are built.
    """
    names = tuple(step.name for step in objects)

    def refine(outcomes: Outcomes) -> Step:
        read = (file for name in names for file in outcomes[name].files_read)
        uses_cuda = any(file.startswith(CUDA_HEADERS) for file in read)
        if uses_cuda or toolkit_libraries(tools.toolchain, target.options):
            return _nvcc_link(tools, target, names)
        return _host_link(tools, target, names, all(step.tool == "cc" for step in objects))

    return Step("link", target.subject, (), _unrefined, names, (target.output,), refine=refine)


def device_link_step(tools: Tools, target: Target, objects: Sequence[Step], output: str) -> Step:
    """Return the step that links relocatable device code, to an object or to a fatbin."""
    options, names = target.options, [step.name for step in objects]
    call = nvcc_call(tools, options)
    folders = [*map(tools.stage.name_of, options.library_dirs), _cuda_libraries(tools, options)]
    libraries = [*options.libraries, "cudadevrt"]
    archives = [f"{folder}/lib{name}.a" for name in libraries for folder in folders]
    command = [*call.start, "-dlink", "--objdir-as-tempdir", *tools.toolchain.archs.flags]
    command += through_nvcc(["-fPIC", *call.host.flags])
    command += ["-G"] if tools.toolchain.debug else []
    command += ["-fatbin"] if target.kind is Kind.FATBIN else []
    command += [*call.user_flags, *names]
    command += [each for each in archives if os.path.exists(tools.stage.path(each))]
    return Step(
        tool="device link",
        subject=target.subject,
        command=(*command, "-o", output),
        perform=_running(tools.toolchain),
        inputs=(*names, *archives),
        outputs=(output,),
        context=tools.context(call.host, (), nvcc=True),
        programs=tools.programs(call.host, nvcc=True),
        rank=Rank.LINK,
    )


def debug_link_step(tools: Tools, target: Target, objects: Sequence[Step]) -> Step:
    """Return the step that links objects alone. The linker relocates DWARF faster than Python."""
    compiler, names = tools.toolchain.cxx, tuple(step.name for step in objects)
    return Step(
        tool="link",
        subject=target.subject,
        command=(compiler.path, "-shared", "-nodefaultlibs", *names, "-o", target.output),
        perform=_running(tools.toolchain),
        inputs=names,
        outputs=(target.output,),
        context=tools.context(compiler, (), nvcc=False),
        programs=tools.programs(compiler, nvcc=False),
        rank=Rank.LINK,
    )


def weakening_step(tools: Tools, compiled: Step, patterns: Sequence[str]) -> Step:
    """Return the step that copies an object, and makes some of its symbols optional."""
    output = f"{compiled.name}.weak.o"
    flags = [f"--weaken-symbol={pattern}" for pattern in patterns]
    return Step(
        tool="objcopy",
        subject=compiled.subject,
        command=("objcopy", "--wildcard", *flags, compiled.name, output),
        perform=_running(tools.toolchain),
        inputs=(compiled.name,),
        outputs=(output,),
        programs={"objcopy": [shutil.which("objcopy") or "objcopy"]},
        rank=Rank.LINK,
    )


def _host_link(tools: Tools, target: Target, objects: Sequence[str], plain_c: bool) -> Step:
    compiler = tools.toolchain.cc if plain_c else tools.toolchain.cxx
    flags = _flags(tools, target, compiler, "CFLAGS" if plain_c else "CXXFLAGS")
    flags += [f"-l{name}" for name in target.options.libraries]
    command = [compiler.path, "-shared", *objects, *flags]
    return _linking(tools, target, objects, compiler, command, flags, nvcc=False)


def _nvcc_link(tools: Tools, target: Target, objects: Sequence[str]) -> Step:
    options = target.options
    call = nvcc_call(tools, options)
    flags = [f"-L{_cuda_libraries(tools, options)}", *_flags(tools, target, call.host, "CXXFLAGS")]
    flags += [f"-l{name}" for name in options.libraries if name not in _RUNTIMES]
    for folder in target.run_paths:
        flags += ["-Xlinker", f"-rpath={folder}"]
    runtime = "shared" if shares_runtime(tools.toolchain, options) else "static"
    # nvcc would put the flags before its inputs, where the linker drops a library as unused.
    # So the objects go with the flags, and its one input is an empty archive.
    command = [*call.start, "-shared", "--no-device-link", f"-cudart={runtime}"]
    command += [*through_nvcc([*objects, *flags]), tools.stage.write("empty.a", b"!<arch>\n")]
    return _linking(tools, target, objects, call.host, command, flags, nvcc=True)


def _flags(tools: Tools, target: Target, compiler: HostCompiler, variable: str) -> list[str]:
    """Return the link's flags. Compile flags such as -fopenmp and -flto must reach it too."""
    toolchain, options = tools.toolchain, target.options
    flags = [] if toolchain.debug else ["-s"]
    flags += [*compiler.flags, *toolchain.flags_in(variable), *options.cxx_flags]
    flags += toolchain.flags_in("LDFLAGS")
    flags += [f"-L{tools.stage.name_of(folder)}" for folder in options.library_dirs]
    return tools.staged([*flags, *options.link_flags])


def _linking(
    tools: Tools,
    target: Target,
    objects: Sequence[str],
    compiler: HostCompiler,
    command: Sequence[str],
    flags: Sequence[str],
    nvcc: bool,
) -> Step:
    depfile = f"{target.output}.d"

    def perform(step: Step, processes: Processes) -> Trace:
        listing = ["-Xlinker", f"--dependency-file={depfile}"]
        listing = through_nvcc(listing) if nvcc else listing
        log = run_or_fail(tools.toolchain, processes, step, [*step.command, *listing])
        read = _files_linked(processes, depfile)
        check_symbols(processes, target, read, flags)
        stems = {os.path.splitext(os.path.basename(name))[0] for name in read}
        names = [stem + suffix for stem in stems for suffix in (".so", ".a")]
        searched = [*paths_with_role(flags, PathRole.LIBRARY_FOLDER), *compiler.library_dirs]
        return Trace(log, read, searched, names)

    chosen = [flag.replace("-fuse-ld=", "ld.") for flag in flags if flag.startswith("-fuse-ld=")]
    linker = compiler.program(chosen[-1] if chosen else "ld") or "ld"
    search_path = {"the linker's search path": os.pathsep.join(compiler.library_dirs)}
    return Step(
        tool="link",
        subject=target.subject,
        command=(*command, "-o", target.output),
        perform=perform,
        inputs=(*objects, *tools.files_named_in(flags)),
        outputs=(target.output,),
        context=tools.context(compiler, flags, nvcc) | search_path | {"kind": target.kind.name},
        programs=tools.programs(compiler, nvcc) | {"the linker": [linker]},
        rank=Rank.LINK,
    )


def _running(toolchain: Toolchain) -> Callable[[Step, Processes], Trace]:
    return lambda step, processes: Trace(run_or_fail(toolchain, processes, step, step.command))


def _unrefined(step: Step, _: Processes) -> Trace:
    raise AssertionError(f"{step.title} was not refined")


def _cuda_libraries(tools: Tools, options: BuildOptions) -> str:
    """Return a folder in which each library has the unversioned name that the linker looks for."""
    for name in (*options.libraries, *_RUNTIMES, "cudadevrt"):
        if path := tools.toolchain.require_toolkit().library(name):
            suffix = ".a" if path.suffix == ".a" else ".so"
            tools.stage.mount(f"cuda-libraries/lib{name}{suffix}", path)
    return f"{WORK_DIR}/cuda-libraries"


def _files_linked(processes: Processes, depfile: str) -> list[str]:
    stage = processes.stage
    # Each file also stands alone on a line that ends in a colon. GNU ld escapes nothing there.
    lines = os.fsdecode(Path(stage.path(depfile)).read_bytes()).splitlines()[1:]
    names = dict.fromkeys(line[:-1].replace("\\ ", " ") for line in lines if line.endswith(":"))
    # Link-time optimisation lists temporary files that are gone by now.
    files = [name for name in names if os.path.isfile(stage.path(name))]
    return files + [member for name in files for member in _thin_members(processes, name)]


def _thin_members(processes: Processes, name: str) -> list[str]:
    """List the objects of a thin archive, which only names them, so they can change without it."""
    with open(processes.stage.path(name), "rb") as stream:
        is_thin = stream.read(8) == b"!<thin>\n"
    return processes.run(["ar", "t", name])[1].splitlines() if is_thin else []
