"""Steps that link objects into an extension, and the device link before that."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cuwheel._core.engine.processes import Processes
from cuwheel._core.engine.stage import WORK_DIR
from cuwheel._core.engine.step import Outcomes, Step, Trace
from cuwheel._core.planner import flags
from cuwheel._core.planner.compile import LINK_RANK, nvcc_call
from cuwheel._core.planner.diagnosis import run_or_fail
from cuwheel._core.planner.symbols import check_symbols
from cuwheel._core.planner.workspace import CUDA_HEADERS, Workspace
from cuwheel._core.settings.model import BuildOptions
from cuwheel._core.toolchain.host import HostCompiler, words_in

_CUDA_LIBRARIES = f"{WORK_DIR}/cuda-libraries"
_RUNTIMES = ("cudart", "cudart_static")


def reads_cuda(objects: Sequence[str], outcomes: Outcomes) -> bool:
    return any(name.startswith(CUDA_HEADERS) for o in objects for name in outcomes[o].files_read)


def shares_runtime(workspace: Workspace, options: BuildOptions) -> bool:
    return workspace.settings.cuda_runtime == "shared" or "cudart" in options.libraries


def toolkit_libraries(workspace: Workspace, options: BuildOptions) -> dict[str, Path]:
    """Those of the module's ``libraries`` that the toolkit, or NVIDIA's PyPI packages, supply."""
    toolkit = workspace.optional_toolkit
    found = {name: toolkit and toolkit.library(name) for name in options.libraries}
    return {name: path for name, path in found.items() if path}


def link_step(
    workspace: Workspace,
    objects: Sequence[str],
    output: str,
    options: BuildOptions,
    *,
    subject: str,
    module_name: str,
    cuda_run_paths: Sequence[str] = (),
    plain_c: bool = False,
) -> Step:
    """Link with nvcc if any object read a CUDA header, which shows only once they are built."""

    def linking(with_nvcc: bool) -> Step:
        call = nvcc_call(workspace, options) if with_nvcc else None
        compiler = call.host if call else workspace.cc if plain_c else workspace.cxx
        # Flags such as -fopenmp, -flto and -fsanitize must reach the link too.
        given = [*compiler.flags, *words_in("CFLAGS" if plain_c else "CXXFLAGS")]
        given += [*options.cxx_flags, *words_in("LDFLAGS")]
        given += [f"-L{workspace.stage.name_of(folder)}" for folder in options.library_dirs]
        given = flags.reaching([*given, *options.link_flags], workspace.stage)
        words = [*([] if workspace.settings.debug else ["-s"]), *given]
        words += [f"-l{name}" for name in options.libraries if not (call and name in _RUNTIMES)]
        context = workspace.host_context(compiler, given) | _linker(workspace, compiler, given)
        if call:
            runtime = "shared" if shares_runtime(workspace, options) else "static"
            words.insert(0, f"-L{_mount_cuda_libraries(workspace, options)}")
            for folder in cuda_run_paths:
                words += ["-Xlinker", f"-rpath={folder}"]
            # nvcc would put the flags before its inputs, where the linker drops a library as
            # unused. So the objects go with the flags, and its one input is an empty archive.
            command = [*call.start, "-shared", "--no-device-link", f"-cudart={runtime}"]
            command += [*flags.through_nvcc([*objects, *words]), workspace.empty_archive]
            context |= workspace.nvcc_context
        else:
            command = [compiler.path, "-shared", *objects, *words]
        search_dirs = [*flags.library_dirs_in(words), *compiler.library_dirs]

        def perform(step: Step, _: Processes) -> Trace:
            listing = ["-Xlinker", f"--dependency-file={output}.d"]
            listing = flags.through_nvcc(listing) if call else listing
            log = run_or_fail(workspace, step, [*step.command, *listing])
            read = _files_linked(workspace, f"{output}.d")
            check_symbols(workspace, step, module_name, read, given)
            stems = {os.path.splitext(os.path.basename(name))[0] for name in read}
            names = [stem + suffix for stem in stems for suffix in (".so", ".a")]
            return Trace(log, read, search_dirs, names)

        inputs = (*objects, *flags.files_named_in(given, workspace.stage))
        return Step("link", subject, (*command, "-o", output), perform, inputs, (output,), context)

    def refine(outcomes: Outcomes) -> Step:
        with_nvcc = reads_cuda(objects, outcomes) or bool(toolkit_libraries(workspace, options))
        return replace(linking(with_nvcc), rank=LINK_RANK)

    return Step("link", subject, (), _never, tuple(objects), (output,), refine=refine)


def device_link_step(
    workspace: Workspace, objects: Sequence[str], output: str, options: BuildOptions, subject: str
) -> Step:
    call = nvcc_call(workspace, options)
    folders = [*map(workspace.stage.name_of, options.library_dirs)]
    folders.append(_mount_cuda_libraries(workspace, options))
    names = [*options.libraries, "cudadevrt"]
    archives = [f"{folder}/lib{name}.a" for name in names for folder in folders]
    command = [*call.start, "-dlink", "--objdir-as-tempdir", *workspace.archs.flags]
    command += flags.through_nvcc(["-fPIC", *call.host.flags])
    command += [*(["-G"] if workspace.settings.debug else []), *call.user_flags, *objects]
    command += [each for each in archives if os.path.exists(workspace.stage.path(each))]
    return Step(
        tool="device link",
        subject=subject,
        command=(*command, "-o", output),
        perform=lambda step, _: Trace(run_or_fail(workspace, step, step.command)),
        inputs=(*objects, *archives),
        outputs=(output,),
        context=workspace.host_context(call.host, ()) | workspace.nvcc_context,
        rank=LINK_RANK,
    )


def _never(step: Step, _: Processes) -> Trace:
    raise AssertionError(f"{step.title} was not refined")


def _mount_cuda_libraries(workspace: Workspace, options: BuildOptions) -> str:
    """Give each library the unversioned name that the linker looks for."""
    for name in (*options.libraries, *_RUNTIMES, "cudadevrt"):
        if path := workspace.toolkit.library(name):
            suffix = ".a" if path.suffix == ".a" else ".so"
            workspace.stage.mount(f"cuda-libraries/lib{name}{suffix}", path)
    return _CUDA_LIBRARIES


def _linker(workspace: Workspace, compiler: HostCompiler, given: Sequence[str]) -> dict[str, str]:
    chosen = [flag.replace("-fuse-ld=", "ld.") for flag in given if flag.startswith("-fuse-ld=")]
    program = compiler.program(chosen[-1] if chosen else "ld")
    return {
        "the linker": workspace.engine.files.digest(program) if program else "",
        "the linker's search path": os.pathsep.join(compiler.library_dirs),
    }


def _files_linked(workspace: Workspace, depfile: str) -> list[str]:
    # Each file also stands alone on a line that ends in a colon. GNU ld escapes nothing there.
    lines = os.fsdecode(Path(workspace.stage.path(depfile)).read_bytes()).splitlines()[1:]
    names = dict.fromkeys(line[:-1].replace("\\ ", " ") for line in lines if line.endswith(":"))
    # Link-time optimisation lists temporary files that are gone by now.
    files = [name for name in names if os.path.isfile(workspace.stage.path(name))]
    return files + [member for name in files for member in _thin_members(workspace, name)]


def _thin_members(workspace: Workspace, name: str) -> list[str]:
    """A thin archive only names its objects, which can change without it."""
    with open(workspace.stage.path(name), "rb") as stream:
        is_thin = stream.read(8) == b"!<thin>\n"
    return workspace.engine.processes.run(["ar", "t", name])[1].splitlines() if is_thin else []
