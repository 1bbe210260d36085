"""Tell early that a project links one of NVIDIA's libraries, and requires no package with it."""

from collections.abc import Sequence

from cuwheel._build.requirements import foreign_libraries
from cuwheel._project.project import Project
from cuwheel._release.pip_installs import parse_requirement
from cuwheel._settings.model import CPU
from cuwheel._toolchain.parts import parts_with_libraries
from cuwheel._torch.requirement import is_torch
from cuwheel._wheelfile.merged_package import major_name


def undeclared_libraries(project: Project, declared: Sequence[str], majors: Sequence[int]) -> str:
    """Return a warning with the extras to add, if any are lacking.

    It is no error, since another dependency may bring the library.
    """
    if any(is_torch(text) for text in declared):  # PyTorch brings nearly all of those libraries.
        return ""
    lines = []
    for major in majors:
        if major == CPU:
            continue
        settings = project.configuration.settings(major)
        extra = major_name(major)
        libraries = foreign_libraries(settings)
        if settings.cuda_runtime == "shared":
            libraries.add("cudart")
        required = _required_with(extra, declared)
        lacking = set()
        for part in parts_with_libraries(libraries):
            names = (part.name, part.cu12_folder.replace("_", "-"), "[all]")
            if part.on_pypi and not any(name in required for name in names):
                lacking.add(part.name)
        if lacking:
            lines.append(f'  {extra} = ["cuda-toolkit[{",".join(sorted(lacking))}]=={major}.*"]')
    if not lines:
        return ""
    start = (
        "the wheels need NVIDIA's libraries, and no requirement names them. Unless a dependency "
        "brings them, add this under [project.optional-dependencies]:"
    )
    return "\n".join([start, *lines])


def _required_with(extra: str, declared: Sequence[str]) -> str:
    """Return, as one text, the requirements that an install with this extra may get."""
    texts = []
    for text in declared:
        marker = str(parse_requirement(text).marker or "")
        if "extra ==" not in marker or f'extra == "{extra}"' in marker:
            texts.append(text.lower())
    return " ".join(texts)
