"""Plan the steps of a kernel module.

Each ``.cu`` is compiled twice, side by side: for the GPUs, and to a debug PTX that tells the
kernels' signatures. The module is a folder that needs nothing else to run.
"""

import importlib.util
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cuwheel._core.engine.processes import Processes
from cuwheel._core.engine.stage import WORK_DIR
from cuwheel._core.engine.step import Step, Trace
from cuwheel._core.planner.compile import LINK_RANK, host_step, nvcc_step
from cuwheel._core.planner.link import device_link_step, link_step
from cuwheel._core.planner.module_plan import ModulePlan
from cuwheel._core.planner.workspace import Workspace
from cuwheel._core.settings.model import BuildOptions
from cuwheel.errors import ProjectError, ToolchainError

if TYPE_CHECKING:
    from cuwheel._wheels.project.modules import Module

_HERE = Path(__file__).parent
_RUNTIME_FILES = ("_arrays.py", "_launcher.pyi", "_runtime.py")

# A static kernel that only Python launches would be reported as never referenced.
_KEEP_QUIET = "-diag-suppress=177"
_SIGNATURE_MODE = (
    *("-G", "-ptx", "-w"),
    "-Xptxas=-O0",  # ptxas only checks this PTX, but refuses a user's -O3 beside -G.
    # A parameter that is never copied gets no debug entry. These two make sure that each is.
    "-Dgrid_constant=unused",
    "-Xcicc=--no-opt-byval",
)


def plan_kernel_module(workspace: Workspace, module: "Module", options: BuildOptions) -> ModulePlan:
    for source in module.sources:
        if source.suffix != ".cu":
            raise ProjectError(
                f"{source} is host code, which the kernel module {module.name} cannot call",
                "rename it to .cu if it holds kernels, or bind it with Cython or pybind11",
            )
    sources = [workspace.stage.name_of(file) for file in (module.file, *module.sources)]
    return plan_kernels(workspace, module.name.replace(".", "/"), sources, options)


def plan_kernels(
    workspace: Workspace,
    folder: str,
    sources: Sequence[str],
    options: BuildOptions,
    extra_c: Sequence[Path] = (),
) -> ModulePlan:
    """The plan's files lie in ``folder``. ``extra_c`` is compiled in with the launcher."""
    work = f"{WORK_DIR}/kernels/{folder}"
    builds, twins = [], []
    for index, source in enumerate(sources):
        builds.append(_build_step(workspace, source, f"{work}/{index}", options))
        twins.append(signature_step(workspace, source, f"{work}/{index}/debug.ptx", options))
    steps = [*builds, *twins]
    images = [step.name for step in builds]
    if options.rdc:
        as_fatbin = options.extended(BuildOptions(nvcc_flags=("-fatbin",)))
        steps.append(device_link_step(workspace, images, f"{work}/all.fatbin", as_fatbin, folder))
        images = [steps[-1].name] * len(sources)
    image_names = {
        image: f"kernels{i or ''}.fatbin" for i, image in enumerate(dict.fromkeys(images))
    }

    text = _text_step(workspace, work, sources, builds, twins, [image_names[i] for i in images])
    files = {f"{folder}/{os.path.basename(output)}": output for output in text.outputs}
    files |= {f"{folder}/{name}": image for image, name in image_names.items()}
    runtime = plan_runtime(workspace, folder, extra_c)
    return ModulePlan([*steps, text, *runtime.steps], {**files, **runtime.files})


def plan_runtime(workspace: Workspace, folder: str, extra_c: Sequence[Path] = ()) -> ModulePlan:
    """The part of a module that is the same whatever its kernels: the launcher and its Python."""
    steps = _launcher_steps(workspace, extra_c)
    outputs = [steps[-1].name]
    for name in _RUNTIME_FILES:
        content = (_HERE / "runtime" / name).read_bytes()
        outputs.append(workspace.stage.write(f"kernel-runtime/{name}", content))
    return ModulePlan(steps, {f"{folder}/{os.path.basename(each)}": each for each in outputs})


def signature_step(workspace: Workspace, source: str, output: str, options: BuildOptions) -> Step:
    """Compile to the debug PTX that ``reader.read_signatures`` takes."""
    arch = f"-arch=compute_{_newest_arch(workspace)}"
    mode = [*_SIGNATURE_MODE, arch, *(["-rdc=true"] if options.rdc else [])]
    # Thrust and CUB put the list of archs into their namespaces' names, and so into symbols.
    codes = {int(code.rstrip("af")) for code in (*workspace.archs.machine, *workspace.archs.ptx)}
    listed = ",".join(f"{code}0" for code in sorted(codes))
    options = options.extended(BuildOptions(defines=(f"__CUDA_ARCH_LIST__={listed}",)))
    subject = f"{os.path.basename(source)} (signatures)"
    step = nvcc_step(workspace, source, output, options, subject=subject, mode=mode)
    # The real compile shows every warning that concerns the user.
    return replace(step, perform=lambda *given: step.perform(*given)._replace(log=""))


def require_pyelftools() -> None:
    if importlib.util.find_spec("elftools") is None:
        raise ToolchainError("kernel modules need pyelftools", "install cuwheel[kernels]")


def _newest_arch(workspace: Workspace) -> str:
    archs = workspace.archs
    return max((*archs.machine, *archs.ptx), key=workspace.toolkit.gpu_codes.index)


def _build_step(workspace: Workspace, source: str, work: str, options: BuildOptions) -> Step:
    """Outputs a fatbin, and the PTX that nvcc made on its way there for the newest arch."""
    kept, ptx = f"{work}/kept", f"{work}/built.ptx"
    mode = ["-fatbin", _KEEP_QUIET, "--keep", f"--keep-dir={kept}", *workspace.archs.flags]
    mode += ["-rdc=true"] if options.rdc else []
    step = nvcc_step(
        workspace,
        source,
        f"{work}/code.fatbin",
        options,
        subject=os.path.basename(source),
        mode=mode,
        more_outputs=(ptx,),
    )
    compile_source, ending = step.perform, f".compute_{_newest_arch(workspace)}.ptx"

    def perform(step: Step, processes: Processes) -> Trace:
        folder = Path(workspace.stage.path(kept))
        folder.mkdir(exist_ok=True)
        trace = compile_source(step, processes)
        # nvcc names the arch in the file's name only if there are several.
        newest = max(folder.glob("*.ptx"), key=lambda file: file.name.endswith(ending))
        newest.replace(workspace.stage.path(ptx))
        return trace

    return replace(step, perform=perform)


def _text_step(
    workspace: Workspace,
    work: str,
    sources: Sequence[str],
    builds: Sequence[Step],
    twins: Sequence[Step],
    image_names: Sequence[str],
) -> Step:
    """Outputs the module's Python and its PTX."""
    archs = ", ".join(workspace.archs.names)
    built_ptx = [step.outputs[1] for step in builds]
    debug_ptx = [step.name for step in twins]

    def perform(step: Step, _: Processes) -> Trace:
        require_pyelftools()
        # Only a miss pays for these imports.
        from cuwheel._kernel_tools.handles.generate import module_text
        from cuwheel._kernel_tools.handles.reader import read_images

        def read(name: str) -> str:
            return Path(workspace.stage.path(name)).read_text("utf-8", "replace")

        built = list(map(read, built_ptx))
        units = zip(image_names, map(read, debug_ptx), built, strict=True)
        texts = module_text(read_images(units, step.subject), archs), "\n".join(built)
        for output, text in zip(step.outputs, texts, strict=True):
            Path(workspace.stage.path(output)).write_text(text, "utf-8")
        return Trace()

    generator = workspace.engine.files.combined_digest(sorted(_HERE.glob("*.py")))
    return Step(
        tool="bind",
        subject=os.path.basename(sources[0]),
        command=("bind", archs, *image_names),
        perform=perform,
        inputs=(*built_ptx, *debug_ptx),
        outputs=(f"{work}/__init__.py", f"{work}/kernels.ptx"),
        context={"cuwheel": generator},
        rank=LINK_RANK,
    )


def _launcher_steps(workspace: Workspace, extra_c: Sequence[Path]) -> list[Step]:
    """The same steps for every module and project, so the cache builds the launcher once."""
    stage = workspace.stage
    variant = "+".join(["launcher", *(file.stem for file in extra_c)])
    headers = stage.mount("launcher", _HERE / "launcher")
    # As one unit it reads Python.h once, and calls between its files can be inlined.
    parts = sorted(file.name for file in (_HERE / "launcher").glob("*.c"))
    unit = "".join(f'#include "{name}"\n' for name in parts)
    sources = [stage.write("launcher.c", unit.encode())]
    for file in extra_c:
        sources.append(f"{stage.mount(f'launcher-{file.parent.name}', file.parent)}/{file.name}")
    options = BuildOptions(
        include_dirs=(headers, *workspace.python_include_dirs),
        cxx_flags=("-fvisibility=hidden",),
        libraries=("m", "dl"),
    )
    objects = [
        host_step(workspace, source, f"{WORK_DIR}/objects/{name}.o", options, subject=name)
        for source, name in zip(sources, map(os.path.basename, sources), strict=True)
    ]
    link = link_step(
        workspace,
        [step.name for step in objects],
        f"{WORK_DIR}/binaries/{variant}/_launcher.abi3.so",
        options,
        subject="the launcher",
        module_name="_launcher",
        plain_c=True,
    )
    return [*objects, link]
