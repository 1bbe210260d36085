"""Write the ``__init__.py`` that picks a build at import."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from cuwheel._wheels.binaries.nvidia import is_nvidia_library, oldest_gpu
from cuwheel._wheels.installed import selector_header
from cuwheel._wheels.merging.input_wheels import InputWheel
from cuwheel._wheels.merging.layout import MergedLayout, dotted
from cuwheel._wheels.merging.majors import name_without_cuda
from cuwheel._wheels.merging.packages import init_files

# Their own major is that of CUDA, and a build works with no other. cuda-python pins cuda-bindings.
_BINDINGS = ("cuda_bindings", "cuda_python")
_TOOLKIT = "cuda_toolkit"

_FRAME = """\
{header}
#
# This file picks the build for one CUDA major, and then runs that build's own __init__ as this
# module. Set {variable} to make the choice yourself.


def __select__(namespace):
    del namespace["__select__"]

{body}

    activate(
        namespace,
{arguments}
    )


# With globals of its own: on a reload, these hold the package's names, which may hide built-ins.
__select__.__class__(__select__.__code__, {{"__builtins__": __builtins__}})(__select__.__globals__)
"""


def selector_source(
    package: str, wheels: Sequence[InputWheel], layout: MergedLayout, name: str
) -> bytes:
    """Return a package's selector: ``selector_template.py`` and a call of its ``activate``."""
    folders = {wheel.major: layout.build_folder(package, wheel.major) for wheel in wheels}
    variable = f"{_folder_spelling(name).upper()}_CUDA_MAJOR"
    arguments = {
        "variable": variable,
        "packages": [dotted(other) for other in layout.packages if other != package],
        "init_files": {
            wheel.major: f"{folders[wheel.major]}/{init_files(wheel.site_files)[package]}"
            for wheel in wheels
        },
        "oldest_gpus": {wheel.major: oldest_gpu(wheel.build) for wheel in wheels},
        "versioned": _versioned_distributions(wheels),
        "needs": _distinctive_needs(wheels),
    }
    template = Path(__file__).with_name("selector_template.py").read_text(encoding="utf-8")
    # Drop the template's docstring, and keep one blank line between what become inner functions.
    body = template.split('"""', 2)[2].strip().replace("\n\n\n", "\n\n")
    return _FRAME.format(
        header=selector_header(folders),
        variable=variable,
        body=textwrap.indent(body, "    "),
        arguments="\n".join(f"        {key}={value!r}," for key, value in arguments.items()),
    ).encode()


def _folder_spelling(name: str) -> str:
    """Return a distribution's name as its ``.dist-info`` folder spells it."""
    return canonicalize_name(name).replace("-", "_")


def _required(wheel: InputWheel) -> set[str]:
    """Return the distributions that the build cannot do without.

    Projects such as cuda-core list them in a cuNN extra.
    """
    return {
        _folder_spelling(requirement.name)
        for extra, requirements in wheel.requirements.items()
        if extra in ("", f"cu{wheel.major}")
        for requirement in requirements
    }


def _versioned_distributions(wheels: Sequence[InputWheel]) -> list[str]:
    """Return the distributions whose installed version tells the selector the CUDA major."""
    required = set().union(*map(_required, wheels))
    names = list(_BINDINGS) if required.intersection(_BINDINGS) else []
    return [*names, _TOOLKIT] if _TOOLKIT in required else names


def _distinctive_needs(wheels: Sequence[InputWheel]) -> dict[int, list[str]]:
    """Return each build's CUDA libraries and distributions, without those that all builds need."""
    needs = {wheel.major: _libraries(wheel) | _cuda_distributions(wheel) for wheel in wheels}
    common = set.intersection(*needs.values())
    return {major: sorted(names - common) for major, names in needs.items()}


def _libraries(wheel: InputWheel) -> set[str]:
    """Return the NVIDIA libraries that the wheel's binaries load and that it does not ship."""
    shipped = {path.rpartition("/")[2] for path in wheel.site_files}
    needed = {name for linkage in wheel.linkage.values() for name in linkage.needed}
    return set(filter(is_nvidia_library, needed - shipped))


def _cuda_distributions(wheel: InputWheel) -> set[str]:
    """Return the required distributions that are NVIDIA's or are named for a CUDA major."""
    itself = _folder_spelling(wheel.original.name)
    return {
        name
        for name in _required(wheel) - {itself}
        if name.startswith("nvidia_") or name_without_cuda(name) != name
    }
