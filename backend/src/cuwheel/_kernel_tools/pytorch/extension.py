"""``cuwheel.load`` for sources whose host functions take and return tensors."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from cuwheel._core.engine.runner import Runner
from cuwheel._core.engine.stage import Stage, open_stage
from cuwheel._core.engine.step import Report, Step
from cuwheel._core.planner.target import Kind, SourceFile, Target
from cuwheel._core.planner.tools import python_options
from cuwheel._core.settings.model import BuildOptions
from cuwheel._core.toolchain.pytorch import PyTorch
from cuwheel._core.toolchain.toolchain import Toolchain
from cuwheel._kernel_tools.generator_code import generator_code, require_pyelftools
from cuwheel._kernel_tools.importing import build, import_built
from cuwheel._kernel_tools.pytorch.binding import binding_texts
from cuwheel._kernel_tools.pytorch.functions import HostCode
from cuwheel._kernel_tools.pytorch.installation import import_torch, installation
from cuwheel._kernel_tools.pytorch.targets import EXTENSION, debug_library, torch_objects
from cuwheel._kernel_tools.request import Request
from cuwheel.errors import CompileError, ProjectError

_HERE = Path(__file__).parent


def load_extension(request: Request, load_cpp_source: bool) -> ModuleType:
    """Build and import the module of a request's host functions."""
    toolchain = request.find_toolchain(installation())
    with open_stage() as stage:
        target = extension_target(toolchain, stage, request, load_cpp_source)
        build([target], toolchain, stage, request.settings)
        return import_extension(target, stage)


def _cpp_sources(files: Sequence[Path]) -> list[str]:
    """Find the ``.cpp`` beside each ``.cu``."""
    if not files:
        raise ProjectError("load_cpp_source=True needs a path: source= has no .cpp beside it")
    expected = [file.with_suffix(".cpp") for file in files]
    if found := [str(file) for file in expected if file.is_file()]:
        return found
    raise ProjectError(
        f"{expected[0]}: no such file", "leave out load_cpp_source, and the binding is generated"
    )


def import_extension(target: Target, stage: Stage) -> ModuleType:
    """Import a built extension, and name the function if one is missing."""
    try:
        return import_built(target, stage)
    except ImportError as error:
        if missing := re.search(r"undefined symbol: (\w+)", str(error)):
            name = import_torch()._C._demangle(missing[1])
            hint = "check that its declaration and its definition have the same parameters"
            raise CompileError(f"nothing defines {name}", hint) from None
        raise


def extension_target(
    toolchain: Toolchain, stage: Stage, request: Request, load_cpp_source: bool
) -> Target:
    """Return an extension of the request's sources, with a binding generated from them."""
    torch, options = toolchain.require_torch(), request.settings.options
    declaring = _cpp_sources(request.files) if load_cpp_source else []
    sources = request.sources_in(stage) + declaring
    subject = Path(sources[0]).name
    objects = torch_objects(toolchain, stage, sources, options)
    debug = debug_library(objects, subject)
    bind = _bind_step(torch, debug.output, declaring, subject)
    binding, init = bind.outputs

    native = stage.mount("torch/native", _HERE / "native")
    own = torch.compile_options.extended(BuildOptions(include_dirs=(native,)))
    own = own.extended(python_options(toolchain, stage))
    bridge = Target("torch-bridge", Kind.OBJECTS, "", (SourceFile(f"{native}/bridge.cpp"),), own)
    quick = own.extended(BuildOptions(cxx_flags=("-std=c++17", "-Og")))
    output = f"{os.path.dirname(debug.output)}/{EXTENSION}.so"
    return Target(
        name=f"{objects.name}.{EXTENSION}",
        kind=Kind.EXTENSION,
        output=output,
        sources=(SourceFile(binding, f"{subject} (binding)", quick),),
        options=options.extended(torch.link_options("torch_python")),
        links=(objects, bridge),
        needs=(debug,),
        generators=(bind,),
        files={"__init__.py": init, f"{EXTENSION}.so": output},
        shown_as=subject,
    )


def host_code_in(library: str) -> HostCode:
    """Read the host functions of a debug library, given its path."""
    require_pyelftools()
    # Only a miss pays for this import.
    from cuwheel._kernel_tools.pytorch.reader import read_host_code

    return read_host_code(library)


def _bind_step(torch: PyTorch, library: str, declaring: Sequence[str], subject: str) -> Step:
    """Return the step that writes the binding and ``__init__.py``.

    Any ``declaring`` files choose which functions are bound.
    """

    def perform(step: Step, runner: Runner) -> Report:
        stage = runner.stage
        code = host_code_in(stage.path(library))
        if declaring:
            # A declaration alone leaves no trace in an object.
            words = set(re.findall(r"\w+", " ".join(map(stage.read_text, declaring))))
            code = code._replace(functions=[each for each in code.functions if each.name in words])
        named = Path(declaring[0]).name if declaring else subject
        texts = binding_texts(code, named, torch_has_cuda=torch.cuda is not None)
        for output, text in zip(step.outputs, texts, strict=True):
            Path(stage.path(output)).write_text(text, "utf-8")
        return Report()

    work = os.path.dirname(library)
    return Step(
        tool="bind",
        subject=subject,
        command=("bind", f"CUDA {torch.cuda}"),
        perform=perform,
        inputs=(library, *declaring),
        outputs=(f"{work}/binding.cpp", f"{work}/__init__.py"),
        code=generator_code(),
    )
