"""Choose a major, and say why."""

import os

from cuwheel._merge.selector_parts import Facts
from cuwheel._merge.selector_parts.gpus import release, worse_builds
from cuwheel._merge.selector_parts.machine import (
    driver_version,
    gpu_capabilities,
    installed_libraries,
    torch_cuda,
    version_of,
)


def why_cpu(selector: "Facts") -> str:
    """Why a distribution that has a CPU build takes that one; nothing if it does not."""
    variable = selector["variable"]
    override = os.environ.get(variable, "").strip()
    if override:
        return f"{variable} is {override}" if means_cpu(override) else ""
    cuda = torch_cuda() if selector["links_torch"] else ""
    if cuda == "none":
        return "the installed PyTorch has no CUDA"
    if cuda:
        return ""
    return "" if driver_version() else "no CUDA driver was found"


def means_cpu(value: str) -> bool:
    return value.lower() in ("cpu", "none", "0")


def choose(
    selector: "Facts", majors: list[int], installed: dict[str, str], may_guess: bool
) -> tuple[int, str]:
    """What a merged distribution would choose among these majors, were it alone, and why.

    `installed` is the result of `info_folders`. Without `may_guess`, the major is 0 unless the
    variable or what is installed decides.
    """
    valid = {str(major): major for major in majors}
    variable = selector["variable"]
    override = os.environ.get(variable, "").strip()
    has_cpu = selector.get("has_cpu")  # An earlier release's selector does not say.
    if override and not (has_cpu and means_cpu(override)):
        major = valid.get(override.lower().removeprefix("cu"))
        if major is None:
            values = ", ".join([*valid, "cpu"] if has_cpu else valid)
            raise ImportError(f"{variable} is {override!r}; the valid values are {values}")
        return major, f"{variable} is {override}"

    if selector["links_torch"]:
        cuda = torch_cuda()
        major = valid.get(cuda.partition(".")[0])
        if major:
            return major, f"the installed PyTorch is built for CUDA {cuda}"

    frozen_versions = selector.get("frozen_versions", {})
    for name in selector["versioned"]:
        if name in installed:
            version = version_of(installed[name])
        else:
            version = frozen_versions.get(name, "")
        major = valid.get(version.partition(".")[0])
        if major:
            return major, f"{name.replace('_', '-')} {version} is installed"

    return choose_by_needs(selector, majors, {*installed, *frozen_versions}, may_guess)


def choose_by_needs(
    selector: "Facts", majors: list[int], distributions: set[str], may_guess: bool
) -> tuple[int, str]:
    """The build with the largest share of its needs met. The driver decides a tie."""
    needs = {major: selector["needs"][major] for major in majors}
    in_environment, anywhere = installed_needs(needs, distributions)
    found = {}
    found_in_environment = {}
    shares = {}
    for major, names in needs.items():
        found[major] = [name for name in names if name in anywhere]
        found_in_environment[major] = [name for name in names if name in in_environment]
        shares[major] = len(found[major]) / len(names) if names else 1

    def rank(major: int) -> tuple[float, bool, int]:
        return shares[major], bool(found_in_environment[major]), major

    ranking = sorted(majors, key=rank, reverse=True)
    best = ranking[0]
    candidates = ranking
    if found[best]:
        candidates = [major for major in ranking if shares[major] == shares[best]]
        if len(candidates) == 1:
            return best, f"{found[best][0]} is installed"
    if not may_guess:
        return 0, ""

    gpu_code = {major: selector["gpu_code"][major] for major in majors}
    chosen, passed_over, default_reason = first_that_runs(candidates, gpu_code)
    # Explain the choice by why each newer or better ranked build has lost.
    reasons = []
    for major in ranking:
        if major <= chosen and rank(major) <= rank(chosen):
            continue
        if major in passed_over:
            reasons.append(passed_over[major])
        elif shares[major] < shares[chosen]:
            absent = [name for name in needs[major] if name not in anywhere]
            reasons.append(f"{absent[0]} is not installed, and the CUDA {major} build needs it")
        else:
            reasons.append(f"{found_in_environment[chosen][0]} is installed in this environment")
    return chosen, "; ".join(dict.fromkeys(reasons)) or default_reason


def installed_needs(
    needs: dict[int, list[str]], distributions: set[str]
) -> tuple[set[str], set[str]]:
    """The distributions and needed libraries in Python's environment, and those anywhere."""
    sonames = set()
    for names in needs.values():
        for name in names:
            if ".so" in name or name.endswith(".dll"):
                sonames.add(name)
    if not sonames:
        return distributions, distributions
    in_environment, anywhere = installed_libraries(sonames)
    return distributions | in_environment, distributions | anywhere


def first_that_runs(
    candidates: list[int], gpu_code: dict[int, tuple[int, list[str], int]]
) -> tuple[int, dict[int, str], str]:
    """The first major that the driver and the GPUs allow, and why each rejected one lost.

    The third result says what the driver supports, as the reason if there is no other.
    """
    driver = driver_version()
    if not driver:
        return candidates[0], {}, "no CUDA driver was found"
    supports = f"the driver supports CUDA {release(driver)}"
    passed_over = {}
    allowed_by_driver = {}
    for major in candidates:
        if major > driver // 1000:
            passed_over[major] = supports
        else:
            allowed_by_driver[major] = gpu_code[major]
    if not allowed_by_driver:
        supports += ", which is too old for every build"
        if min(gpu_code) <= driver // 1000:
            supports += " whose libraries are installed"
        return min(candidates), dict.fromkeys(candidates, supports), supports
    if len(allowed_by_driver) > 1:
        passed_over.update(worse_builds(allowed_by_driver, gpu_capabilities(), driver))
    remaining = [major for major in allowed_by_driver if major not in passed_over]
    return remaining[0], passed_over, supports
