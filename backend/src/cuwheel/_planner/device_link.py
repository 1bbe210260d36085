"""The step that links relocatable device code, before the host's link."""

import os
from collections.abc import Iterator, Sequence

from cuwheel._engine.stage import WORK_DIR
from cuwheel._engine.step import Step
from cuwheel._planner.device_code import compression_flags, has_lto, joint_archs
from cuwheel._planner.diagnosis import running
from cuwheel._planner.nvcc import nvcc_call
from cuwheel._planner.nvcc_quoting import refuse_shell_characters, through_nvcc
from cuwheel._planner.target import Kind, Target
from cuwheel._planner.tools import Tools
from cuwheel._settings.flag_paths import PathRole, libraries_in, paths_with_role
from cuwheel._settings.model import BuildOptions


def device_link_step(tools: Tools, target: Target, objects: Sequence[Step], output: str) -> Step:
    """Return the step that links relocatable device code, to an object or to a fatbin."""
    call = nvcc_call(tools, target.options)
    names = [step.name for step in objects]
    first, *others = names
    archives = list(dict.fromkeys(_archives(tools, target.options)))
    archs = joint_archs(tools.toolchain, target.device_options)
    command = [*call.start, "-dlink", "--objdir-as-tempdir", *archs.flags]
    if any(has_lto(options) for options in target.device_options):
        command[0] = _nvcc_with_libnvvm(tools)
        if not has_lto(target.options):
            command.append("-dlto")
        command.append(f"-L{tools.cuda_libraries(target.options)}")  # nvlink asks for -lcudadevrt.
    command += through_nvcc(["-fPIC", *call.host.flags])
    if tools.toolchain.debug:
        command.append("-G")
    if tools.toolchain.is_release and (tools.toolchain.debug or "-G" in call.user_flags):
        # nvlink then records its working file's name, which has a process id unless it is kept.
        tools.stage.make_room_for(f"{output}.kept/")
        command += ["--keep", f"--keep-dir={output}.kept"]
    if target.kind is Kind.FATBIN:
        command.append("-fatbin")
    command += compression_flags(tools.toolchain, call.user_flags)
    command += [*call.user_flags, first]
    if others:
        command.append(f"-Xnvlink=--options-file={tools.response_file(others)}")
    return Step(
        tool="device link",
        subject=target.subject,
        command=(*command, *archives, "-o", output),
        perform=running(tools.toolchain),
        inputs=tuple(names),
        outputs=(output,),
    )


def _nvcc_with_libnvvm(tools: Tools) -> str:
    """Return an nvcc that has ``../nvvm/lib64/libnvvm.so``, the one place where nvlink looks.

    PyPI's packages keep that library in ``lib/``, so theirs is started from a folder of links.
    """
    toolkit = tools.toolchain.require_toolkit()
    expected = "nvvm/lib64/libnvvm.so"
    library = toolkit.library("nvvm")
    if library is None or (toolkit.root / expected).exists():
        return tools.nvcc
    for pattern in ("bin/*", "nvvm/bin", "nvvm/libdevice", "include"):
        for entry in toolkit.root.glob(pattern):
            tools.stage.mount(f"cuda-lto/{entry.relative_to(toolkit.root)}", entry)
    tools.stage.mount(f"cuda-lto/{expected}", library)
    return f"{WORK_DIR}/cuda-lto/bin/nvcc"


def _archives(tools: Tools, options: BuildOptions) -> Iterator[str]:
    """Yield the archives and objects that the host's link will take, which may hold device code."""
    flags = tools.link_flags(options)
    folders = [tools.cuda_libraries(options), *paths_with_role(flags, PathRole.LIBRARY_FOLDER)]
    for folder in tools.toolchain.environment.get("LIBRARY_PATH", "").split(os.pathsep):
        if folder:
            folders.append(folder)
    # For each input, the places where it may lie, best first.
    choices = [[path] for path in paths_with_role(flags, PathRole.OTHER)]
    for name in (*libraries_in(flags), *options.libraries, "cudadevrt"):
        file = name[1:] if name.startswith(":") else f"lib{name}.a"
        choices.append([f"{folder}/{file}" for folder in folders])
    for paths in choices:
        found = [path for path in paths if os.path.isfile(tools.stage.path(path))]
        if found and found[0].endswith((".a", ".o")):
            refuse_shell_characters(found[0])
            yield found[0]
