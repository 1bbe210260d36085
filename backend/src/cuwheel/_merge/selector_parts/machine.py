"""What this machine has: distributions, libraries, a driver and GPUs."""

import os
import sys


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder or ".")
    except OSError:
        return []


def installed_versions() -> dict[str, str]:
    """Read from folder names, as importlib.metadata alone takes longer than all of this."""
    versions: dict[str, str] = {}
    for folder in sys.path:
        for entry in names_in(folder):
            if entry.endswith(".dist-info"):
                name, _, version = entry.removesuffix(".dist-info").partition("-")
                versions.setdefault(name.lower(), version)
    return versions


def torch_cuda() -> str:
    """12.8 if the installed PyTorch is built for that CUDA. Importing it would take seconds."""
    import importlib.util
    import re

    if imported := sys.modules.get("torch.version"):
        return getattr(imported, "cuda", None) or ""
    try:
        origin = getattr(importlib.util.find_spec("torch"), "origin", None)
        if not origin:
            return ""
        with open(os.path.join(os.path.dirname(origin), "version.py"), "rb") as file:
            found = re.search(rb"(?m)^cuda\b[^=\n]*= *.(\d+\.\d+)", file.read())
    except (ImportError, OSError, ValueError):
        return ""
    return found[1].decode() if found else ""


def installed_libraries(sonames: set[str]) -> tuple[set[str], set[str]]:
    """Those of the libraries that are in Python's environment, and those that are anywhere.

    They are looked for, not loaded: loading cuBLAS takes long, and cannot be undone.
    """

    def present_in(folders: list[str]) -> set[str]:
        return {x for x in sonames for folder in folders if os.access(f"{folder}/{x}", os.F_OK)}

    folders = [f"{sys.prefix}/lib", sys.prefix]  # A frozen program keeps its own in the second.
    for root in (os.path.join(folder, "nvidia") for folder in sys.path):
        folders += [f"{root}/{part}/lib" for part in names_in(root)]
        folders.append(f"{root}/cuda_nvcc/nvvm/lib64")
    in_environment = present_in(folders)

    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    for toolkit in filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH"))):
        folders += [f"{toolkit}/lib64", f"{toolkit}/lib", f"{toolkit}/nvvm/lib64"]
    try:
        with open("/etc/ld.so.cache", "rb") as file:
            loader_cache = file.read()
    except OSError:
        loader_cache = b""
    cached = {name for name in sonames if f"/{name}\0".encode() in loader_cache}
    return in_environment, in_environment | present_in(folders) | cached


def driver_version() -> int:
    """13000 for CUDA 13.0, or 0. Never cuInit: after it, a forked child cannot use CUDA."""
    library = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
    try:
        # Importing ctypes costs more than all the rest, so see first whether there is a driver.
        import _ctypes

        if hasattr(_ctypes, "dlopen"):
            _ctypes.dlopen(library)
        import ctypes

        version = ctypes.c_int()
        failed = ctypes.CDLL(library).cuDriverGetVersion(ctypes.byref(version))
    except (ImportError, OSError, AttributeError):
        return 0
    return 0 if failed else version.value


def gpu_capabilities() -> list[int]:
    """75 for each GPU of compute capability 7.5, lowest first. NVML answers without cuInit."""
    import ctypes

    count, major, minor, device = ctypes.c_uint(), ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    try:
        nvml = ctypes.CDLL("nvml.dll" if os.name == "nt" else "libnvidia-ml.so.1")
        if nvml.nvmlInit_v2():
            return []
        try:
            nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
            capabilities = [
                10 * major.value + minor.value
                for index in range(count.value)
                if not nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device))
                and not nvml.nvmlDeviceGetCudaComputeCapability(
                    device, ctypes.byref(major), ctypes.byref(minor)
                )
            ]
        finally:
            nvml.nvmlShutdown()
    except (OSError, AttributeError):
        return []
    return sorted(capabilities)
