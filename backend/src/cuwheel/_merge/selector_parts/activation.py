"""Turn the module that is being imported into the chosen build's."""

import os
import sys
from importlib import machinery

from cuwheel._merge.selector_parts.add_ons import show_add_ons
from cuwheel._merge.selector_parts.agreement import agree
from cuwheel._merge.selector_parts.choice import why_cpu
from cuwheel._merge.selector_parts.frozen import load_own_libraries, search_files_below
from cuwheel._merge.selector_parts.missing import name_the_extra, watch_submodules


def activate(
    namespace: dict[str, object],
    frozen_versions: dict[str, str],
    name: str,
    is_package: bool,
    folders: dict[int, str],
    libraries: dict[int, list[str]],
    nuitka_options: str,
    siblings: list[str],
    variable: str,
    has_cpu: bool,
    gpu_code: dict[int, tuple[int, list[str], int]],
    versioned: list[str],
    needs: dict[int, list[str]],
    links_torch: bool,
    distribution: str,
    requires: list[str],
    extras: dict[int, tuple[str, list[str]]],
) -> None:
    """Choose a build, and run its code as the module that has `namespace`. Major 0 is the CPU."""
    is_reload = "__cuda_major__" in namespace
    major, reason = earlier_choice(namespace, siblings, [0, *gpu_code])
    if not reason:
        selector = {
            "name": name,
            "siblings": siblings,
            "distribution": distribution,
            "requires": requires,
            "variable": variable,
            "frozen_versions": frozen_versions,
            "gpu_code": gpu_code,
            "versioned": versioned,
            "needs": needs,
            "links_torch": links_torch,
            "has_cpu": has_cpu,
        }
        reason = why_cpu(selector) if has_cpu else ""
        if not reason:
            major, reason = agree(selector)
    build = f"CUDA {major} build" if major else "CPU build"
    report: dict[str, object] = {"__cuda_major__": major, "__cuda_reason__": reason}
    namespace.update(report)
    note = f"{name} chose its {build}: {reason}. Set {variable} to choose another."
    if major not in folders:
        raise ModuleNotFoundError(
            f"No module named {name!r} in the {build}, which is in use because {reason}",
            name=name,
        )

    here = os.path.dirname(str(namespace["__file__"]))
    folder = os.path.normpath(os.path.join(here, folders[major]))
    # Change the spec in place: it holds the flag that makes other threads wait for this import.
    spec = namespace.get("__spec__")
    if not isinstance(spec, machinery.ModuleSpec):  # It is run as a script.
        spec = machinery.ModuleSpec(name, None)
    if is_reload:  # The finder that show_add_ons left for this folder would hide the builds.
        sys.path_importer_cache.pop(here, None)
    nuitka_hint = ""
    if "__compiled__" in namespace:  # Nuitka sets this.
        search_files_below(folder, os.path.dirname(folder) if is_package else folder)
        nuitka_hint = (
            f"\nA standalone program of Nuitka's needs the builds as files. Give Nuitka "
            f"{nuitka_options}, with the site-packages folder for $SITE."
        )
    if not point_at(spec, folder, is_package):
        raise ImportError(f"the {build} of {name} is not in {folder}{nuitka_hint}", name=name)
    load_own_libraries(here, libraries[major])
    namespace.update(__file__=spec.origin, __loader__=spec.loader)
    extra, nvidia_libraries = extras.get(major, ("", []))
    if extra:
        note += f" That build's own requirements come with `pip install '{extra}'`."
    if spec.submodule_search_locations is not None:
        namespace["__path__"] = spec.submodule_search_locations
        if "__compiled__" not in namespace and not hasattr(sys, "frozen"):
            show_add_ons(spec.name, here, spec.submodule_search_locations, has_cpu)
        if nvidia_libraries and not is_reload:
            watch_submodules(spec.name, nvidia_libraries, extra)
    if "__cached__" in namespace:
        namespace["__cached__"] = spec.cached
    try:
        run_build(spec, namespace, report, is_reload)
    except OSError as error:  # From ctypes.
        name_the_extra(error, nvidia_libraries, extra)
        raise
    except ImportError as error:
        name_the_extra(error, nvidia_libraries, extra)
        if hasattr(error, "add_note"):
            error.add_note(note + nuitka_hint)
        raise
    # A lazy package puts another module in its own place.
    successor = sys.modules.get(spec.name)
    if isinstance(successor, type(sys)):
        vars(successor).update(report)


def earlier_choice(
    namespace: dict[str, object], siblings: list[str], majors: list[int]
) -> tuple[int, str]:
    """The major and reason from before a reload, or of an imported sibling; else no reason."""
    namespaces = [namespace]
    for name in siblings:
        namespaces.append(getattr(sys.modules.get(name), "__dict__", {}))
    for known in namespaces:
        major = known.get("__cuda_major__")
        if isinstance(major, int) and major in majors:
            return major, str(known.get("__cuda_reason__"))
    return 0, ""


def run_build(
    spec: machinery.ModuleSpec,
    namespace: dict[str, object],
    report: dict[str, object],
    is_reload: bool,
) -> None:
    """Run the code that the spec points at. An extension gets a new module, with `report` in it."""
    if not isinstance(spec.loader, machinery.ExtensionFileLoader):
        exec(spec.loader.get_code(spec.name), namespace)  # type: ignore[union-attr]
    elif is_reload:
        namespace.pop("__cached__", None)
        spec.loader.exec_module(sys.modules[spec.name])
    else:
        from importlib.util import module_from_spec

        # A single-phase module's init function must not find this one in its place.
        sys.modules.pop(spec.name, None)
        module = module_from_spec(spec)
        sys.modules[spec.name] = module
        vars(module).update(report)
        spec.loader.exec_module(module)
        # A thread that has waited for this import may be handed the selector's module.
        namespace.update(vars(module))


def point_at(spec: machinery.ModuleSpec, folder: str, is_package: bool) -> bool:
    """Give a spec the file and the loader of a build, and say whether the build is there.

    Python's own search finds them, so a build may also lie in a zip or in a frozen program.
    """
    # The alias is the name by which the search knows the build: cu12 for the folder demo/cu12.
    if is_package:
        parent, alias = os.path.split(folder)
    else:
        parent, alias = folder, spec.name
    if alias == spec.name.rpartition(".")[2]:
        alias = spec.name
    found = machinery.PathFinder.find_spec(alias, [parent])
    if found is None or found.loader is None or found.origin is None:
        return False
    loader = found.loader

    class RenamingLoader:
        """Passes each call on to the real loader, with the alias for the package's name."""

        def __getattr__(self, attribute: str) -> object:
            member = getattr(loader, attribute)
            if not callable(member):
                return member

            def with_alias(*values: object) -> object:
                renamed = [alias if value == spec.name else value for value in values]
                return member(*renamed)

            return with_alias

    on_disk = (
        machinery.SourceFileLoader,
        machinery.SourcelessFileLoader,
        machinery.ExtensionFileLoader,
    )
    if alias == spec.name:
        spec.loader = loader
    elif isinstance(loader, on_disk):
        spec.loader = type(loader)(spec.name, found.origin)
    else:
        spec.loader = RenamingLoader()  # type: ignore[assignment]
    spec.origin = found.origin
    spec.cached = None
    spec.submodule_search_locations = [folder] if is_package else None
    return True
