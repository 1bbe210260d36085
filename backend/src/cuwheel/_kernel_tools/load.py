"""``cuwheel.load``: compile CUDA source now, and import it."""

import re
from collections.abc import Mapping, Sequence
from types import ModuleType

from cuwheel._kernel_tools.handles.build import plan_kernels
from cuwheel._kernel_tools.importing import build_and_import
from cuwheel._kernel_tools.request import ArchsGiven, Request, StrPath, make_request

_COMMENT_OR_STRING = re.compile(rb'//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_TORCH_HEADER = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*[<"](?:torch|ATen)/', re.MULTILINE)
_TORCH_TENSOR = re.compile(rb"\b(?:at|torch)\s*::\s*Tensor\b")


def load(
    path: StrPath | None = None,
    *,
    source: str | None = None,
    archs: ArchsGiven = None,
    defines: Sequence[str] | Mapping[str, object] = (),
    include_dirs: StrPath | Sequence[StrPath] = (),
    nvcc_flags: Sequence[str] = (),
    rdc: bool | None = None,
    load_cpp_source: bool = False,
) -> ModuleType:
    """Compile a ``.cu`` file, a folder of them, or the text ``source``, and return its module.

    The module has a handle for each ``__global__`` function, launched as
    ``module.name[grid, block](arguments)``. Source that uses ``at::Tensor`` gives a module of its
    host functions instead; ``load_cpp_source`` binds those with the ``.cpp`` beside the file.

    ``archs``, such as ``"80,90a"``, defaults to this machine's GPUs. ``rdc`` lets device code
    call into other files. Results are cached by content, so an edit always gives new code.
    """
    request = make_request(
        path,
        source,
        archs=archs,
        defines=defines,
        include_dirs=include_dirs,
        nvcc_flags=nvcc_flags,
        rdc=rdc,
    )
    if load_cpp_source or uses_torch(request):
        from cuwheel._kernel_tools.pytorch.extension import load_extension

        return load_extension(request, load_cpp_source)
    with request.open() as (workspace, sources):
        plan = plan_kernels(workspace, "loaded", sources, request.settings.options)
        return build_and_import(workspace, plan)


def uses_torch(request: Request) -> bool:
    """Decided from the text, since such source may not compile without torch's headers."""
    texts = [file.read_bytes() for file in request.files] or [(request.text or "").encode()]
    return any(
        _TORCH_HEADER.search(text) or _TORCH_TENSOR.search(_COMMENT_OR_STRING.sub(b" ", text))
        for text in texts
    )
