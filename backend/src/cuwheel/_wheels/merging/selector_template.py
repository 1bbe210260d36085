"""The body of a merged package's ``__init__.py``; `selector.py` wraps it in a function.

It runs at every import of somebody else's package, on Python 3.9 or newer. So it loads as few
modules as it can, and its annotations use built-in types only.
"""

import os
import sys
from importlib import machinery


def activate(
    namespace: dict[str, object],
    variable: str,
    packages: list[str],
    init_files: dict[int, str],
    oldest_gpus: dict[int, int],
    versioned: list[str],
    needs: dict[int, list[str]],
) -> None:
    """Turn the module that is being imported into the chosen build's package."""
    # A reload keeps the choice, and so do the distribution's other packages.
    for known in [namespace, *(getattr(sys.modules.get(p), "__dict__", {}) for p in packages)]:
        major, reason = known.get("__cuda_major__"), known.get("__cuda_reason__")
        if isinstance(major, int) and major in init_files:
            break
    else:
        major, reason = choose(variable, oldest_gpus, versioned, needs)
    report = {"__cuda_major__": major, "__cuda_reason__": reason}
    namespace.update(report)

    # Change the spec in place: it holds the flag that makes other threads wait for this import.
    spec = namespace["__spec__"]
    assert isinstance(spec, machinery.ModuleSpec)
    path = os.path.normpath(os.path.join(os.path.dirname(spec.origin or ""), init_files[major]))
    spec.origin, spec.cached = path, None
    spec.submodule_search_locations = [os.path.dirname(path)]
    namespace.update(__file__=path, __path__=spec.submodule_search_locations)
    if "__cached__" in namespace:
        namespace["__cached__"] = spec.cached
    try:
        if path.endswith(".py"):
            namespace["__loader__"] = spec.loader = machinery.SourceFileLoader(spec.name, path)
            exec(spec.loader.get_code(spec.name) or "", namespace)
        else:
            from importlib.util import module_from_spec

            spec.loader = machinery.ExtensionFileLoader(spec.name, path)
            module = sys.modules[spec.name] = module_from_spec(spec)
            vars(module).update(report)
            spec.loader.exec_module(module)
    except ImportError as error:
        if hasattr(error, "add_note"):
            error.add_note(
                f"{spec.name} chose its CUDA {major} build: {reason}. "
                f"Set {variable} to choose another."
            )
        raise
    # A lazy package puts another module in its own place.
    if isinstance(successor := sys.modules.get(spec.name), type(sys)):
        vars(successor).update(report)


def choose(
    variable: str, oldest_gpus: dict[int, int], versioned: list[str], needs: dict[int, list[str]]
) -> tuple[int, str]:
    valid = {str(major): major for major in oldest_gpus}
    override = os.environ.get(variable, "").strip()
    if override:
        major = valid.get(override.lower().removeprefix("cu"))
        if major is None:
            raise ImportError(
                f"{variable} is {override!r}; the valid values are {', '.join(valid)}"
            )
        return major, f"{variable} is {override}"

    versions = installed_versions() if versioned or any(needs.values()) else {}
    for name in versioned:
        major = valid.get(versions.get(name, "").partition(".")[0])
        if major:
            return major, f"{name.replace('_', '-')} {versions[name]} is installed"

    candidates = sorted(oldest_gpus, reverse=True)
    if any(needs.values()):
        candidates, found = best_supplied(needs, set(versions))
        if found and len(candidates) == 1:
            return candidates[0], f"{found} is installed"

    driver = driver_version()
    if not driver:
        return candidates[0], "no CUDA driver was found"
    reason = f"the driver supports CUDA {driver // 1000}.{driver % 1000 // 10}"
    runnable = [major for major in candidates if major <= driver // 1000]
    if not runnable:
        return min(candidates), f"{reason}, which is too old for every build"
    capability = lowest_capability() if len(runnable) > 1 else 0
    if 0 < capability < oldest_gpus[runnable[0]]:
        major = next((m for m in runnable if oldest_gpus[m] <= capability), min(runnable))
        return major, (
            f"a GPU has compute capability {capability / 10}, and the CUDA {runnable[0]} build "
            f"needs {oldest_gpus[runnable[0]] / 10}"
        )
    return runnable[0], reason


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


def best_supplied(needs: dict[int, list[str]], distributions: set[str]) -> tuple[list[int], str]:
    """The majors with the most of what they need, best first, and one thing found, if any.

    Libraries are looked for, not loaded: loading cuBLAS takes long, and cannot be undone.
    """

    def present_in(folders: list[str]) -> set[str]:
        libraries = {name for names in needs.values() for name in names if ".so" in name}
        return {x for x in libraries for folder in folders if os.access(f"{folder}/{x}", os.F_OK)}

    folders = [f"{sys.prefix}/lib"]
    for root in (os.path.join(folder, "nvidia") for folder in sys.path):
        folders += [f"{root}/{part}/lib" for part in names_in(root)]
    in_environment = distributions | present_in(folders)

    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    for toolkit in filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH"))):
        folders += [f"{toolkit}/lib64", f"{toolkit}/lib"]
    anywhere = in_environment | present_in(folders)
    try:
        with open("/etc/ld.so.cache", "rb") as file:
            loader_cache = file.read()
    except OSError:
        loader_cache = b""

    found = {
        major: [name for name in names if name in anywhere or f"/{name}\0".encode() in loader_cache]
        for major, names in needs.items()
    }
    shares = {m: len(found[m]) / len(needs[m]) if needs[m] else 1 for m in needs}
    ranking = sorted(
        needs, key=lambda m: (shares[m], not in_environment.isdisjoint(found[m]), m), reverse=True
    )
    best = ranking[0]
    if not found[best]:
        return ranking, ""
    return [major for major in ranking if shares[major] == shares[best]], found[best][0]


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


def lowest_capability() -> int:
    """75 if the oldest GPU has compute capability 7.5, or 0. NVML answers without cuInit."""
    import ctypes

    count, major, minor, device = ctypes.c_uint(), ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    try:
        nvml = ctypes.CDLL("nvml.dll" if os.name == "nt" else "libnvidia-ml.so.1")
        if nvml.nvmlInit_v2():
            return 0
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
        return 0
    return min(capabilities, default=0)
