"""``cuwheel.load``: compile CUDA source now, and import it."""

from collections.abc import Mapping, Sequence
from types import ModuleType

from cuwheel._kernels.core import build, current_settings, local_toolchain, open_stage
from cuwheel._kernels.handles.kernel_module import kernel_module
from cuwheel._kernels.importing import import_built
from cuwheel._kernels.pytorch.cpp_sources import CppGiven, with_cpp_sources
from cuwheel._kernels.pytorch.forms import Form, in_its_form
from cuwheel._kernels.request import ArchsGiven, Request, StrPath, make_request


def load(
    path: StrPath | None = None,
    *,
    source: str | None = None,
    archs: ArchsGiven = None,
    defines: Sequence[str] | Mapping[str, object] = (),
    include_dirs: StrPath | Sequence[StrPath] = (),
    nvcc_flags: Sequence[str] = (),
    rdc: bool | None = None,
    load_cpp_source: CppGiven = False,
) -> ModuleType:
    """Compile a ``.cu`` file, a folder of them, or the text ``source``, and return its module.

    The module has a handle for each ``__global__`` function, launched as
    ``module.name[grid, block](arguments)``. Source with host functions on tensors gives a module
    of those instead; ``load_cpp_source`` adds the ``.cpp`` beside the file, or those that it names.

    ``archs``, such as ``"80,90a"``, defaults to this machine's GPUs. ``rdc`` lets device code
    call into other files. Results are cached by content, so an edit always gives new code.
    """
    request = make_request(
        current_settings(),
        path,
        source,
        archs=archs,
        defines=defines,
        include_dirs=include_dirs,
        nvcc_flags=nvcc_flags,
        rdc=rdc,
        keeps_asserts=True,
    )
    return in_its_form(with_cpp_sources(request, load_cpp_source), _load)


def _load(form: Form, request: Request) -> ModuleType:
    if form is not Form.KERNELS:
        # Not at the top, so that bare kernels load sooner.
        from cuwheel._kernels.pytorch.extension import load_extension, load_kernels
        from cuwheel._kernels.pytorch.own_module import refuse_tracers

        if form is Form.KERNELS_WITH_TORCH:
            return load_kernels(request)
        module = load_extension(request)
        refuse_tracers(module)
        return module
    settings = request.settings
    toolchain = local_toolchain(settings)
    with open_stage() as stage:
        sources = request.sources_in(stage)
        target = kernel_module(toolchain, stage, "loaded", sources, settings.options)
        build([target], toolchain, stage, settings)
        return import_built(target, stage)
