"""Release one wheel for all Pythons, where nothing in it uses Python's API."""

import filecmp
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from cuwheel._build.any_python import ANY_PYTHON
from cuwheel._release.matrix import Variant
from cuwheel._wheelfile.rewrite import rewrite_wheel


def serves_any_python(wheel_name: str) -> bool:
    """Whether a wheel's name has the tags ``py3-none``."""
    return f"-{ANY_PYTHON}-" in wheel_name


def one_for_each_machine(variants: Sequence[Variant]) -> list[Variant]:
    """Keep each machine's variant of the oldest Python, tested with that and with the newest."""
    by_machine = defaultdict(list)
    for variant in variants:
        by_machine[variant.machine].append(variant)
    chosen = []
    for of_machine in by_machine.values():
        first, last = of_machine[0], of_machine[-1]
        newest = last.tested_with[-1]
        chosen.append(first._replace(tested_with=tuple(dict.fromkeys((first.python, newest)))))
    return chosen


def without_repeats(wheels: Mapping[Variant, Path]) -> dict[Variant, Path]:
    """Keep one of the wheels that share a name. If they differ, tag each for its own Python."""
    by_name = defaultdict(list)
    for variant, wheel in wheels.items():
        by_name[wheel.name].append(variant)
    kept = {}
    for first, *others in by_name.values():
        wheel = wheels[first]
        is_pure = wheel.name.endswith("-any.whl")
        if is_pure or all(filecmp.cmp(wheel, wheels[each], shallow=False) for each in others):
            kept[first] = wheel
            continue
        for variant in (first, *others):
            kept[variant] = _for_one_python(wheels[variant], variant)
    return kept


def _for_one_python(wheel: Path, variant: Variant) -> Path:
    tags = f"cp3{variant.python.minor}-{variant.python.abi}"
    with rewrite_wheel(wheel, wheel.parent) as draft:
        draft.rename(wheel.name.replace(f"-{ANY_PYTHON}-", f"-{tags}-"))
    return draft.path
