"""A build for some GPUs only: which they are, and the modules that it does without."""

import os
from collections.abc import Sequence

from cuwheel._bindings.binding import Module, libraries_linked
from cuwheel._build.requirements import uses_torch
from cuwheel._planner.device_code import archs_of
from cuwheel._project.project import Project
from cuwheel._settings.model import BuildOptions, Settings
from cuwheel._toolchain.own_gpus import Gpus, parse_gpus
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel._torch.chosen_releases import FOR_EVERY_MAJOR
from cuwheel.errors import ProjectError

_TORCHS_VARIABLE = "TORCH_CUDA_ARCH_LIST"


def chosen_gpus(project: Project, settings: Settings) -> Gpus | None:
    """Return the GPUs of the ``gpus`` setting, or of PyTorch's variable where that counts."""
    if settings.gpus:
        return parse_gpus(settings.gpus, "gpus")
    text = os.environ.get(_TORCHS_VARIABLE, "").strip()
    configuration = project.configuration
    has_archs = settings.archs or any(options.archs for options in settings.all_options())
    # Containers set the variable for the whole machine. So it yields to archs that were given
    # for this very build, and never narrows a wheel that is merged to be published.
    is_asked_otherwise = configuration.overrides("archs") or os.environ.get("CUDAARCHS")
    is_plain = FOR_EVERY_MAJOR not in configuration.private
    if text and has_archs and is_plain and not is_asked_otherwise and uses_torch(project):
        return parse_gpus(text, _TORCHS_VARIABLE)
    return None


def select_for_gpus(
    modules: Sequence[Module], settings: Settings, toolchain: Toolchain, gpus: Gpus
) -> tuple[list[Module], list[str]]:
    """Return the modules that these GPUs can use, and a line for each of the others.

    Each library must come before all that links it.
    """
    kept, left_out = [], []
    skipped: list[Module] = []
    for module in modules:
        archs = [archs_of(toolchain, options) for options in _device_options(module, settings)]
        lacking = libraries_linked(module, skipped, settings)
        if lacking:
            skipped.append(module)
            left_out.append(f"{module.name}: it links {lacking[0].name}")
        elif archs and not any(gpus.are_served_by(each) for each in archs):
            skipped.append(module)
            left_out.append(f"{module.name}: none of its archs runs on them")
        else:
            kept.append(module)
    if skipped and not any(module.needs_nvcc(settings) for module in kept):
        raise ProjectError(
            f"{gpus.origin}: none of the project's archs runs on these GPUs",
            "check that value; or, to try the code on them all the same, give -C archs= instead",
        )
    return kept, left_out


def _device_options(module: Module, settings: Settings) -> list[BuildOptions]:
    """Return the options of each of a module's sources of GPU code."""
    options = module.options_with(settings)
    files = module.device_files(settings)
    if module.binding.always_cuda and module.file not in files:
        files.append(module.file)
    return [options.extended(module.file_options.get(file, BuildOptions())) for file in files]
