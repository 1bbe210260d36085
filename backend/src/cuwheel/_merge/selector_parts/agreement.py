"""Choose one major for a distribution and its relatives, in whatever order they are imported."""

import os
import sys

from cuwheel._merge.selector_parts import Facts
from cuwheel._merge.selector_parts.choice import choose
from cuwheel._merge.selector_parts.machine import driver_version
from cuwheel._merge.selector_parts.relatives import find_relatives


def own_choice(selector: "Facts", majors: list[int], may_guess: bool) -> tuple[int, str]:
    """What a merged distribution would choose among these majors, were it alone."""
    return choose(
        selector["variable"],
        selector.get("frozen_versions", {}),
        {major: selector["gpu_code"][major] for major in majors},
        selector["versioned"],
        {major: selector["needs"][major] for major in majors},
        selector["links_torch"],
        may_guess,
    )


def is_imported(facts: "Facts") -> bool:
    return any(name in sys.modules for name in facts["modules"])


def demand_of(facts: "Facts") -> tuple[int, str]:
    """The major that a distribution must have, and why; 0 if it can follow the others."""
    if not facts["selector"]:
        if len(facts["majors"]) == 1:
            return facts["majors"][0], "it has no other build"
        return 0, ""
    for name in facts["modules"]:
        known = getattr(sys.modules.get(name), "__dict__", {})
        if "__cuda_major__" in known:
            return known["__cuda_major__"], f"it is imported, and {known['__cuda_reason__']}"
    return own_choice(facts["selector"], facts["majors"], may_guess=False)


def common_choice(own: str, family: "dict[str, Facts]") -> tuple[int, str]:
    """The major for all of these distributions, the first of which is `own`, and why."""
    majors = family[own]["majors"]
    demands = {}
    for name, facts in family.items():
        majors = [major for major in majors if major in facts["majors"]]
        major, reason = demand_of(facts)
        if major:
            demands[name] = major, reason
    demanded = {major for major, _ in demands.values()}
    if majors and not demanded:
        if len(majors) == 1:
            return majors[0], f"{', '.join(family)} have only CUDA {majors[0]} in common"
        return own_choice(family[own]["selector"], majors, may_guess=True)
    if len(demanded) == 1 and demanded.issubset(majors):
        name = next(iter(demands))
        major, reason = demands[name]
        return major, reason if name == own else f"{name} needs CUDA {major}, as {reason}"
    raise ImportError(disagreement(family, demands), name=family[own]["selector"]["name"])


def disagreement(family: "dict[str, Facts]", demands: dict[str, tuple[int, str]]) -> str:
    lines = [f"{' and '.join(family)} must use one CUDA major, but"]
    variables = []
    for name, facts in family.items():
        if name in demands:
            lines.append(f"  {name} needs CUDA {demands[name][0]}, as {demands[name][1]}")
        else:
            lines.append(f"  {name} has builds for CUDA {', '.join(map(str, facts['majors']))}")
        if facts["selector"]:
            variables.append(facts["selector"]["variable"])
    lines.append(f"Install them for one major, or set {' and '.join(variables)} to it.")
    return "\n".join(lines)


def in_use(own: str, family: "dict[str, Facts]") -> "dict[str, Facts]":
    """Leave out the relatives that this process may never import."""
    needed = set(family[own]["needed"])
    count = 0
    while count != len(needed):  # An imported dependent may lead to another.
        count = len(needed)
        for facts in family.values():
            if is_imported(facts) and needed & facts["needed"]:
                needed |= facts["needed"]
    return {name: facts for name, facts in family.items() if name in needed}


def agree(selector: "Facts") -> tuple[int, str]:
    """Choose the major of the distribution whose selector is running, and say why."""
    own, majors = selector["distribution"], list(selector["gpu_code"])
    imported = vars(sys).setdefault("_cuwheel_distributions", {})
    imported[own] = {
        "majors": majors,
        "modules": [selector["name"], *selector["siblings"]],
        "requires": selector["requires"],
        "selector": selector,
    }
    family = find_relatives(own, dict(imported))
    if not family:
        return own_choice(selector, majors, may_guess=True)

    used = in_use(own, family)
    major, reason = common_choice(own, used)
    if len(used) < len(family):
        # A dependent may be imported later. It has a say, unless that would break these.
        try:
            wish, why = common_choice(own, family)
        except ImportError:
            family = used
        else:
            if wish <= major or not 0 < driver_version() < 1000 * wish:
                major, reason = wish, why
    for facts in family.values():
        other = facts["selector"]
        # An earlier release's selector knows no relatives, and heeds only its variable.
        if not other or "requires" in other or demand_of(facts)[0]:
            continue
        if own_choice(other, facts["majors"], may_guess=True)[0] != major:
            os.environ[other["variable"]] = str(major)
    return major, reason
