"""Choose one major for a distribution and its relatives, in whatever order they are imported."""

import os
import sys

from cuwheel._merge.selector_parts import Facts
from cuwheel._merge.selector_parts.choice import choose
from cuwheel._merge.selector_parts.machine import driver_version, info_folders
from cuwheel._merge.selector_parts.relatives import find_relatives


def is_imported(facts: "Facts") -> bool:
    return any(name in sys.modules for name in facts["modules"])


def demand_of(facts: "Facts", installed: dict[str, str]) -> tuple[int, str]:
    """The major that a distribution must have, and why; 0 if it can follow the others."""
    if not facts["selector"]:
        if len(facts["majors"]) == 1:
            return facts["majors"][0], "it has no other build"
        return 0, ""
    for name in facts["modules"]:
        known = getattr(sys.modules.get(name), "__dict__", {})
        if "__cuda_major__" in known:
            return known["__cuda_major__"], f"it is imported, and {known['__cuda_reason__']}"
    return choose(facts["selector"], facts["majors"], installed, may_guess=False)


def common_choice(
    own: str, family: "dict[str, Facts]", installed: dict[str, str]
) -> tuple[int, str]:
    """The major for all of these distributions, the first of which is `own`, and why."""
    majors = family[own]["majors"]
    demands = {}
    for name, facts in family.items():
        majors = [major for major in majors if major in facts["majors"]]
        major, reason = demand_of(facts, installed)
        if major:
            demands[name] = major, reason
    demanded = {major for major, _ in demands.values()}
    if majors and not demanded:
        if len(majors) == 1:
            return majors[0], f"{', '.join(family)} have only CUDA {majors[0]} in common"
        return choose(family[own]["selector"], majors, installed, may_guess=True)
    if len(demanded) == 1 and demanded.issubset(majors):
        name = next(iter(demands))
        major, reason = demands[name]
        if name != own:
            reason = f"{name} needs CUDA {major}, as {reason}"
        return major, reason
    raise ImportError(disagreement(family, demands), name=family[own]["selector"]["name"])


def disagreement(family: "dict[str, Facts]", demands: dict[str, tuple[int, str]]) -> str:
    lines = [f"{' and '.join(family)} must use one CUDA major, but"]
    variables = []
    for name, facts in family.items():
        if name in demands:
            major, reason = demands[name]
            lines.append(f"  {name} needs CUDA {major}, as {reason}")
        else:
            majors = ", ".join(str(major) for major in facts["majors"])
            lines.append(f"  {name} has builds for CUDA {majors}")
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
    own = selector["distribution"]
    majors = list(selector["gpu_code"])
    # The selectors of all merged distributions share this, whichever cuwheel wrote them.
    imported = vars(sys).setdefault("_cuwheel_distributions", {})
    imported[own] = {
        "majors": majors,
        "modules": [selector["name"], *selector["siblings"]],
        "requires": selector["requires"],
        "selector": selector,
    }
    installed = info_folders()
    family = find_relatives(own, dict(imported), installed)
    if not family:
        return choose(selector, majors, installed, may_guess=True)

    used = in_use(own, family)
    major, reason = common_choice(own, used, installed)
    if len(used) < len(family):
        # The other relatives may be imported later. Suit them too, unless that conflicts with
        # those in use, or takes a newer major than the driver supports.
        try:
            major_for_all, reason_for_all = common_choice(own, family, installed)
        except ImportError:
            family = used
        else:
            is_too_new = major_for_all > major and 0 < driver_version() < 1000 * major_for_all
            if not is_too_new:
                major, reason = major_for_all, reason_for_all
    for facts in family.values():
        steer_earlier_release(facts, major, installed)
    return major, reason


def steer_earlier_release(facts: "Facts", major: int, installed: dict[str, str]) -> None:
    """Set the variable of a relative whose selector is too old to look for relatives itself."""
    selector = facts["selector"]
    if not selector or "requires" in selector:  # Only those old selectors lack this key.
        return
    demanded, _ = demand_of(facts, installed)
    if demanded:
        return
    own_choice, _ = choose(selector, facts["majors"], installed, may_guess=True)
    if own_choice != major:
        os.environ[selector["variable"]] = str(major)
