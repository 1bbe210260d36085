"""What this machine has: distributions, libraries, a driver and GPUs."""

import os
import sys

from cuwheel._merge.selector_parts.dlls import nvidia_dll_folders


def lines_of(path: str, is_header: bool = False) -> list[str]:
    """A file's lines, or those of its header, which ends at an empty one."""
    lines = []
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            for line in file:
                if is_header and line == "\n":
                    break
                lines.append(line.strip())
    except OSError:
        pass
    return lines


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder or ".")
    except OSError:
        return []


def info_folders() -> dict[str, str]:
    """The .dist-info folder of each installed distribution.

    Names and versions are read from these, as importlib.metadata takes longer than all of this.
    """
    folders: dict[str, str] = {}
    for site in sys.path:
        prefix = os.path.join(site, "")
        for entry in names_in(site):
            if entry.endswith(".dist-info"):
                name = entry.partition("-")[0].lower().replace(".", "_")
                folders.setdefault(name, prefix + entry)
    return folders


def version_of(info: str) -> str:
    """12.9.1 for a folder cuda_bindings-12.9.1.dist-info."""
    return os.path.basename(info).removesuffix(".dist-info").partition("-")[2]


def torch_cuda() -> str:
    """The installed PyTorch's CUDA: 12.8, none, or "" if unknown. Importing it takes seconds."""
    imported = sys.modules.get("torch.version")
    if imported:
        return getattr(imported, "cuda", None) or "none"

    import importlib.util

    try:
        origin = getattr(importlib.util.find_spec("torch"), "origin", None)
    except (ImportError, ValueError):
        return ""
    if not origin:
        return ""
    for line in lines_of(os.path.join(os.path.dirname(origin), "version.py")):
        target, _, value = line.partition("=")  # As in: cuda: Optional[str] = '12.8'
        if target.partition(":")[0].strip() != "cuda":
            continue
        value = value.strip()
        if value.startswith(("'", '"')):
            version = value.split()[0].strip("'\"")
            return ".".join(version.split(".")[:2])
        if value.startswith("None"):
            return "none"
    return ""


def installed_libraries(sonames: set[str]) -> tuple[set[str], set[str]]:
    """Those of the libraries that are in Python's environment, and those that are anywhere.

    They are looked for, not loaded: loading cuBLAS takes long, and cannot be undone.
    """

    def present_in(folders: list[str]) -> set[str]:
        present = set()
        for name in sonames:
            if any(os.access(f"{folder}/{name}", os.F_OK) for folder in folders):
                present.add(name)
        return present

    if os.name == "nt":
        folders, of_toolkits = nvidia_dll_folders(0)
        folders.append(sys.prefix)
        return present_in(folders), present_in(folders + of_toolkits)

    # A frozen program keeps its libraries in sys.prefix itself.
    folders = [f"{sys.prefix}/lib", sys.prefix]
    for site in sys.path:
        root = os.path.join(site, "nvidia")
        for part in names_in(root):
            folders.append(f"{root}/{part}/lib")
        folders.append(f"{root}/cuda_nvcc/nvvm/lib64")
    in_environment = present_in(folders)

    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        toolkit = os.environ.get(variable)
        if toolkit:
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

    count = ctypes.c_uint()
    device = ctypes.c_void_p()
    major = ctypes.c_int()
    minor = ctypes.c_int()
    capabilities = []
    try:
        nvml = ctypes.CDLL("nvml.dll" if os.name == "nt" else "libnvidia-ml.so.1")
        if nvml.nvmlInit_v2():
            return []
        try:
            nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
            for index in range(count.value):
                # NVML's functions return 0 for success.
                if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device)):
                    continue
                if nvml.nvmlDeviceGetCudaComputeCapability(
                    device, ctypes.byref(major), ctypes.byref(minor)
                ):
                    continue
                capabilities.append(10 * major.value + minor.value)
        finally:
            nvml.nvmlShutdown()
    except (OSError, AttributeError):
        return []
    return sorted(capabilities)
