"""The targets of a kernel module.

Each ``.cu`` is compiled twice, side by side: for the GPUs, and to a debug PTX that tells the
kernels' signatures. The module is a folder that needs nothing else to run.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cuwheel._kernels import runtime
from cuwheel._kernels.core import (
    LTO_FLAGS,
    WORK_DIR,
    BuildOptions,
    Kind,
    Report,
    Runner,
    SourceFile,
    Stage,
    Step,
    Target,
    Toolchain,
    has_lto,
    joint_archs,
    nvcc_host_compiler,
    python_options,
)
from cuwheel._kernels.generator_code import generator_code

_HERE = Path(__file__).parent

_FOR_SIGNATURES = (
    "-G",
    "-Xptxas=-O0",  # ptxas only checks this PTX, but refuses a user's -O3 beside -G.
    "-Dgrid_constant=unused",  # A parameter that is never copied gets no debug entry.
)
# This too makes nvcc copy each parameter. NVIDIA does not document it, so it may be refused.
_COPY_PARAMETERS = ("-Xcicc=--no-opt-byval",)


def kernel_module(
    toolchain: Toolchain,
    stage: Stage,
    folder: str,
    sources: Sequence[str],
    options: BuildOptions,
    *,
    extra_c: Sequence[Path] = (),
    after: tuple[str, ...] = (),
    by_source: Mapping[str, BuildOptions] | None = None,
) -> Target:
    """Return a kernel module whose files lie in ``folder``.

    ``extra_c`` joins its launcher, and ``by_source`` holds more options for single sources.
    """
    options = _without_lto(options)
    fatbins, signatures = [], []
    for index, source in enumerate(sources):
        name = f"{folder}/{index}"
        output = f"{WORK_DIR}/kernels/{name}/code.fatbin"
        own = options
        if by_source and source in by_source:
            own = options.extended(_without_lto(by_source[source]))
        fatbins.append(Target(name, Kind.FATBIN, output, (SourceFile(source),), own, after=after))
        signatures.append(signature_target(toolchain, name, source, own, after))
    # The driver loads each source's kernels from an image: its own fatbin, or the linked one.
    images = fatbins
    if options.rdc:
        output = f"{WORK_DIR}/kernels/{folder}/all.fatbin"
        linked = Target(
            f"{folder}/all", Kind.FATBIN, output, (), options, tuple(fatbins), shown_as=folder
        )
        images = [linked] * len(sources)
    file_names: dict[str, str] = {}  # kernels.fatbin, kernels1.fatbin and so on, by output
    image_files = []
    for image in images:
        if image.output not in file_names:
            number = str(len(file_names)) if file_names else ""
            file_names[image.output] = f"kernels{number}.fatbin"
        image_files.append(file_names[image.output])

    bind = _bind_step(toolchain, folder, fatbins, signatures, image_files)
    shared = kernel_runtime(toolchain, stage, folder, extra_c)
    files = _in_folder(folder, bind.outputs)
    for output, file in file_names.items():
        files[f"{folder}/{file}"] = output
    return Target(
        name=folder,
        kind=Kind.FOLDER,
        needs=(*images, *signatures, *shared.needs),
        generators=(bind,),
        files={**files, **shared.files},
    )


def kernel_runtime(
    toolchain: Toolchain, stage: Stage, folder: str, extra_c: Sequence[Path] = ()
) -> Target:
    """Return what a module holds whatever its kernels: the launcher and the Python around it."""
    launcher = _launcher(toolchain, stage, extra_c)
    outputs = [launcher.output]
    for name in runtime.FOR_KERNELS:
        outputs.append(stage.write(f"kernel-runtime/{name}", runtime.text_of(name).encode()))
    return Target(folder, Kind.FOLDER, needs=(launcher,), files=_in_folder(folder, outputs))


def _in_folder(folder: str, outputs: Sequence[str]) -> dict[str, str]:
    """Return a target's ``files``, for outputs that keep their names."""
    return {f"{folder}/{os.path.basename(output)}": output for output in outputs}


def signature_target(
    toolchain: Toolchain, name: str, source: str, options: BuildOptions, after: tuple[str, ...] = ()
) -> Target:
    """Return the debug PTX of a source, which ``reader.read_signatures`` takes."""
    # Thrust and CUB put the list of archs into their namespaces' names, and so into symbols.
    archs = joint_archs(toolchain, [options])
    codes = {int(code.rstrip("af")) for code in (*archs.machine, *archs.ptx)}
    arch_list = "__CUDA_ARCH_LIST__=" + ",".join(f"{code}0" for code in sorted(codes))
    flags: tuple[str, ...] = _FOR_SIGNATURES
    host = nvcc_host_compiler(toolchain, options)
    if toolchain.nvcc_accepts(_COPY_PARAMETERS, host.path):
        flags += _COPY_PARAMETERS
    return Target(
        name=f"{name}/signatures",
        kind=Kind.PTX,
        output=f"{WORK_DIR}/kernels/{name}/debug.ptx",
        sources=(SourceFile(source, f"{os.path.basename(source)} (signatures)"),),
        options=options.extended(BuildOptions(defines=(arch_list,), nvcc_flags=flags)),
        after=after,
    )


def _without_lto(options: BuildOptions) -> BuildOptions:
    """Replace -dlto with a plain device link, since -dlto writes no PTX to read kernels from."""
    if not has_lto(options):
        return options
    flags = tuple(flag for flag in options.nvcc_flags if flag not in LTO_FLAGS)
    return replace(options, nvcc_flags=flags, rdc=True)


def _bind_step(
    toolchain: Toolchain,
    folder: str,
    fatbins: Sequence[Target],
    signatures: Sequence[Target],
    image_files: Sequence[str],
) -> Step:
    """Return the step that writes the module's Python and its PTX."""
    archs = ", ".join(joint_archs(toolchain, (each.options for each in fatbins)).names)
    built_ptx, sources = [], []
    for index, fatbin in enumerate(fatbins):
        built_ptx.append(fatbin.ptx)
        # With its index, since two folders may each hold a file of one name.
        sources.append(f"{index}/{os.path.basename(fatbin.sources[0].name)}")
    debug_ptx = [target.output for target in signatures]

    def perform(step: Step, runner: Runner) -> Report:
        # Not at the top, so that a cached build does not pay for these imports.
        from cuwheel._kernels.handles.generate import module_text
        from cuwheel._kernels.handles.reader import read_images, read_variables

        stage = runner.stage
        units, built_texts = [], []
        found = {}
        for index, image in enumerate(image_files):
            debug = stage.read_text(debug_ptx[index])
            built = stage.read_text(built_ptx[index])
            units.append((image, debug, built))
            built_texts.append(built)
            for variable in read_variables(debug, built, sources[index]):
                # In linked code, the sources' copies of an inline or template variable are one.
                found[image, variable.symbol] = variable
        variables = {variable: image for (image, _), variable in found.items()}
        text = module_text(read_images(units, step.subject), variables, archs)
        python_file, ptx_file = step.outputs
        Path(stage.path(python_file)).write_text(text, "utf-8")
        Path(stage.path(ptx_file)).write_text("\n".join(built_texts), "utf-8")
        return Report()

    work = f"{WORK_DIR}/kernels/{folder}"
    return Step(
        tool="bind",
        subject=fatbins[0].sources[0].subject,
        command=("bind", archs, *image_files, *sources),
        perform=perform,
        inputs=(*built_ptx, *debug_ptx),
        outputs=(f"{work}/__init__.py", f"{work}/kernels.ptx"),
        code=generator_code(),
    )


def _launcher(toolchain: Toolchain, stage: Stage, extra_c: Sequence[Path]) -> Target:
    """Return the launcher. It is the same for every module and project, so it is built once."""
    headers = stage.mount("launcher", _HERE / "launcher")
    options = BuildOptions(
        include_dirs=(headers,),
        # Under the limited API, reading a tuple's item is a call too.
        cxx_flags=("-fvisibility=hidden", "-fno-plt"),
        libraries=("m", "dl"),
    )
    # As one unit it reads Python.h once, and calls between its files can be inlined.
    parts = sorted(file.name for file in (_HERE / "launcher").glob("*.c"))
    unit = stage.write("launcher.c", "".join(f'#include "{name}"\n' for name in parts).encode())
    common = Target(
        name="launcher",
        kind=Kind.OBJECTS,
        sources=(SourceFile(unit),),
        options=options.extended(python_options(toolchain, stage)),
    )
    extras = []
    for file in extra_c:
        mounted = stage.mount(f"launcher-{file.parent.name}", file.parent)
        extras.append(SourceFile(f"{mounted}/{file.name}"))
    variant = "+".join(["launcher", *(file.stem for file in extra_c)])
    python = toolchain.python
    suffix = python.extension_suffix if python.is_free_threaded else ".abi3.so"
    return Target(
        name=f"{variant}._launcher",
        kind=Kind.EXTENSION,
        output=f"{WORK_DIR}/binaries/{variant}/_launcher{suffix}",
        sources=tuple(extras),
        options=options,
        links=(common,),
        shown_as="the launcher",
    )
