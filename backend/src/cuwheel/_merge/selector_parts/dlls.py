"""Where Windows has NVIDIA's DLLs. A plain wheel that needs some carries this code too."""

import os
import sys


def nvidia_dll_folders(major: int) -> tuple[list[str], list[str]]:
    """The folders in Python's environment, and those of toolkits. With major 0, for any major."""
    import glob

    in_environment = []
    for site in sys.path:
        root = glob.escape(site)
        # PyPI has a folder for each part of CUDA 12, and one for all of a later major.
        of_cuda_12 = glob.glob(f"{root}/nvidia/*/bin") + glob.glob(f"{root}/nvidia/*/nvvm/bin")
        later = glob.glob(f"{root}/nvidia/cu{major or '*'}/bin/x86_64")
        in_environment += later + of_cuda_12 + glob.glob(f"{root}/cutensor/bin")
    in_environment += [f"{sys.prefix}/Library/bin/x64", f"{sys.prefix}/Library/bin"]  # conda's.

    # NVIDIA's installer sets CUDA_PATH_V13_0 for each release, and CUDA_PATH for the last.
    prefix = f"CUDA_PATH_V{major or ''}"
    variables = [name for name in os.environ if name.startswith(prefix)]
    of_toolkits = []
    for variable in [*sorted(variables, reverse=True), "CUDA_PATH", "CUDA_HOME"]:
        for root in os.environ.get(variable, "").split(os.pathsep):
            if root:
                of_toolkits += [f"{root}/bin/x64", f"{root}/bin", f"{root}/nvvm/bin"]
    return in_environment, of_toolkits
