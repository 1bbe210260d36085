"""Let a binary that links CUDA 12's NVVM find it in NVIDIA's PyPI package.

That package has the library only as ``libnvvm.so``, though its soname is ``libnvvm.so.4``. So the
binary first asks for ``libnvvm.so``, and the loader then finds the soname among what is loaded.
"""

from dataclasses import replace

from cuwheel._engine.stage import WORK_DIR
from cuwheel._planner.target import Kind, SourceFile, Target
from cuwheel._planner.tools import Tools
from cuwheel._settings.model import BuildOptions


def with_nvvm_file_name(tools: Tools, target: Target) -> Target:
    """Return the target, which also links an empty ``libnvvm.so`` if it needs that name."""
    toolkit, options = tools.toolchain.toolkit, target.options
    links_nvvm = "nvvm" in options.libraries or "-lnvvm" in options.link_flags
    if not (links_nvvm and toolkit and toolkit.major == 12):
        return target
    source = SourceFile(tools.stage.write("nvvm-name.c", b"extern int nothing;\n"))
    soname = BuildOptions(link_flags=("-Wl,-soname,libnvvm.so",))
    name = Target("nvvm-name", Kind.SHARED_LIBRARY, f"{WORK_DIR}/nvvm-name.so", (source,), soname)
    return replace(target, links=(*target.links, name))
