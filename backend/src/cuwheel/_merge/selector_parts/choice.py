"""Choose a major, and say why."""

import os

from cuwheel._merge.selector_parts.gpus import release, worse_builds
from cuwheel._merge.selector_parts.machine import (
    driver_version,
    gpu_capabilities,
    installed_libraries,
    installed_versions,
    torch_cuda,
)


def choose(
    variable: str,
    frozen_versions: dict[str, str],
    gpu_code: dict[int, tuple[int, list[str], int]],
    versioned: list[str],
    needs: dict[int, list[str]],
    links_torch: bool,
    may_guess: bool,
) -> tuple[int, str]:
    """Without `may_guess`, the major is 0 unless the variable or what is installed decides."""
    valid = {str(major): major for major in gpu_code}
    override = os.environ.get(variable, "").strip()
    if override:
        major = valid.get(override.lower().removeprefix("cu"))
        if major is None:
            raise ImportError(
                f"{variable} is {override!r}; the valid values are {', '.join(valid)}"
            )
        return major, f"{variable} is {override}"

    cuda = torch_cuda() if links_torch else ""
    if major := valid.get(cuda.partition(".")[0]):
        return major, f"the installed PyTorch is built for CUDA {cuda}"

    versions = frozen_versions | installed_versions() if versioned or any(needs.values()) else {}
    for name in versioned:
        major = valid.get(versions.get(name, "").partition(".")[0])
        if major:
            return major, f"{name.replace('_', '-')} {versions[name]} is installed"

    in_environment, anywhere = set(versions), set(versions)
    if sonames := {name for names in needs.values() for name in names if ".so" in name}:
        libraries = installed_libraries(sonames)
        in_environment, anywhere = in_environment | libraries[0], anywhere | libraries[1]
    found = {major: [name for name in needs[major] if name in anywhere] for major in needs}
    near = {major: [name for name in needs[major] if name in in_environment] for major in needs}
    shares = {m: len(found[m]) / len(needs[m]) if needs[m] else 1 for m in needs}
    ranking = sorted(needs, key=lambda m: (shares[m], bool(near[m]), m), reverse=True)
    best = ranking[0]
    candidates = [major for major in ranking if shares[major] == shares[best] or not found[best]]
    if len(candidates) == 1:
        return best, f"{found[best][0]} is installed"
    if not may_guess:
        return 0, ""

    chosen, passed_over, default_reason = first_that_runs(candidates, gpu_code)
    # The reason is why each build has lost that is newer, or that would otherwise have won.
    reasons = []
    for major in ranking:
        if major <= chosen and major not in ranking[: ranking.index(chosen)]:
            continue
        if major in passed_over:
            reasons.append(passed_over[major])
        elif shares[major] < shares[chosen]:
            absent = next(name for name in needs[major] if name not in anywhere)
            reasons.append(f"{absent} is not installed, and the CUDA {major} build needs it")
        else:
            reasons.append(f"{near[chosen][0]} is installed in this environment")
    return chosen, "; ".join(dict.fromkeys(reasons)) or default_reason


def first_that_runs(
    candidates: list[int], gpu_code: dict[int, tuple[int, list[str], int]]
) -> tuple[int, dict[int, str], str]:
    """The first major that the driver and the GPUs allow, why others lost, and the driver."""
    driver = driver_version()
    if not driver:
        return candidates[0], {}, "no CUDA driver was found"
    supports = f"the driver supports CUDA {release(driver)}"
    passed_over = {major: supports for major in candidates if major > driver // 1000}
    codes = {major: gpu_code[major] for major in candidates if major not in passed_over}
    if not codes:
        supports += ", which is too old for every build"
        if min(gpu_code) <= driver // 1000:
            supports += " whose libraries are installed"
        return min(candidates), dict.fromkeys(candidates, supports), supports
    if len(codes) > 1:
        passed_over.update(worse_builds(codes, gpu_capabilities(), driver))
    return next(major for major in codes if major not in passed_over), passed_over, supports
