"""``cuwheel.load`` for sources whose host functions take and return tensors."""

import re
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from cuwheel._core.engine.processes import Processes
from cuwheel._core.engine.stage import WORK_DIR
from cuwheel._core.engine.step import Step, Trace
from cuwheel._core.planner.compile import LINK_RANK, host_step
from cuwheel._core.planner.link import device_link_step, link_step
from cuwheel._core.planner.module_plan import ModulePlan
from cuwheel._core.planner.workspace import Workspace
from cuwheel._core.settings.model import BuildOptions
from cuwheel._kernel_tools.handles.build import require_pyelftools
from cuwheel._kernel_tools.importing import build_and_import
from cuwheel._kernel_tools.pytorch.binding import binding_texts
from cuwheel._kernel_tools.pytorch.compile import (
    EXTENSION,
    debug_link_step,
    object_step,
    work_folder,
)
from cuwheel._kernel_tools.pytorch.functions import HostCode
from cuwheel._kernel_tools.pytorch.installation import Installation, import_torch, installation
from cuwheel._kernel_tools.request import Request
from cuwheel.errors import CompileError, ProjectError

BRIDGE = f"{WORK_DIR}/torch/bridge.o"
"""The one output that all extensions share."""

_HERE = Path(__file__).parent


def load_extension(request: Request, load_cpp_source: bool) -> ModuleType:
    torch = installation()
    beside = cpp_sources(request.files) if load_cpp_source else []
    with request.open() as (workspace, sources):
        plan = plan_extension(workspace, torch, [*sources, *beside], request.settings.options)
        return import_extension(workspace, plan)


def cpp_sources(files: Sequence[Path]) -> list[str]:
    if not files:
        raise ProjectError("load_cpp_source=True needs a path: source= has no .cpp beside it")
    expected = [file.with_suffix(".cpp") for file in files]
    if found := [str(file) for file in expected if file.is_file()]:
        return found
    raise ProjectError(
        f"{expected[0]}: no such file", "leave out load_cpp_source, and the binding is generated"
    )


def import_extension(workspace: Workspace, plan: ModulePlan) -> ModuleType:
    try:
        return build_and_import(workspace, plan)
    except ImportError as error:
        if missing := re.search(r"undefined symbol: (\w+)", str(error)):
            name = import_torch()._C._demangle(missing[1])
            hint = "check that its declaration and its definition have the same parameters"
            raise CompileError(f"nothing defines {name}", hint) from None
        raise


def plan_extension(
    workspace: Workspace, torch: Installation, sources: Sequence[str], options: BuildOptions
) -> ModulePlan:
    work, subject = work_folder(*sources), Path(sources[0]).name
    compiles = [object_step(workspace, torch, source, options) for source in sources]
    objects = [step.name for step in compiles]
    debug_link = debug_link_step(workspace, objects, subject)
    declaring = [source for source in sources if not source.endswith(".cu")]
    texts = _texts_step(workspace, torch, debug_link.name, declaring, work, subject)

    native = workspace.stage.mount("torch/native", _HERE / "native")
    own = torch.compiling.extended(
        BuildOptions(include_dirs=(native, *workspace.python_include_dirs))
    )
    quick = own.extended(BuildOptions(cxx_flags=("-std=c++17", "-Og")))
    others = [
        host_step(workspace, f"{native}/bridge.cpp", BRIDGE, own, subject="bridge"),
        host_step(
            workspace, texts.name, f"{work}/binding.o", quick, subject=f"{subject} (binding)"
        ),
    ]
    if options.rdc:
        others.append(device_link_step(workspace, objects, f"{work}/device.o", options, subject))
    link = link_step(
        workspace,
        [*objects, *(step.name for step in others)],
        f"{work}/{EXTENSION}.so",
        options.extended(torch.linking("torch_python")),
        subject=subject,
        module_name=EXTENSION,
    )
    files = {"__init__.py": texts.outputs[1], f"{EXTENSION}.so": link.name}
    return ModulePlan([*compiles, debug_link, texts, *others, link], files)


def host_code_in(workspace: Workspace, debug_library: str) -> HostCode:
    require_pyelftools()
    # Only a miss pays for this import.
    from cuwheel._kernel_tools.pytorch.reader import read_host_code

    return read_host_code(workspace.stage.path(debug_library))


def _texts_step(
    workspace: Workspace,
    torch: Installation,
    debug_library: str,
    declaring: Sequence[str],
    work: str,
    subject: str,
) -> Step:
    """Outputs the binding and ``__init__.py``. Any ``declaring`` files choose the functions."""

    def perform(step: Step, _: Processes) -> Trace:
        host_code = host_code_in(workspace, debug_library)
        if declaring:
            # A declaration alone leaves no trace in an object.
            text = " ".join(Path(file).read_text("utf-8", "replace") for file in declaring)
            words = set(re.findall(r"\w+", text))
            host_code = host_code._replace(
                functions=[f for f in host_code.functions if f.name in words]
            )
        named = Path(declaring[0]).name if declaring else subject
        texts = binding_texts(host_code, named, torch_has_cuda=torch.cuda is not None)
        for output, text in zip(step.outputs, texts, strict=True):
            Path(workspace.stage.path(output)).write_text(text, "utf-8")
        return Trace()

    generator = [*sorted(_HERE.glob("*.py")), _HERE.parent / "handles" / "naming.py"]
    return Step(
        tool="bind",
        subject=subject,
        command=("bind", f"CUDA {torch.cuda}"),
        perform=perform,
        inputs=(debug_library, *declaring),
        outputs=(f"{work}/binding.cpp", f"{work}/__init__.py"),
        context={"cuwheel": workspace.engine.files.combined_digest(generator)},
        rank=LINK_RANK,
    )
