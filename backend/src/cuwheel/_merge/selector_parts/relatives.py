"""Find the installed CUDA distributions that require this one, or that it requires.

Each is described by its ``majors``, its ``modules`` and what it ``requires``. A merged one also has
a ``selector``: the arguments that its selector gives to ``activate``.
"""

import os

from cuwheel._merge.selector_parts import Facts
from cuwheel._merge.selector_parts.machine import lines_of


def is_build_name(name: str) -> bool:
    """Whether an extra or a folder is named for a major, as cu12 is."""
    return name.startswith("cu") and name[2:].isdecimal()


def recorded_majors(info: str) -> list[int]:
    """The majors in cuwheel's build record. Importing json would take longer than all of this."""
    record = "".join(lines_of(f"{info}/cuwheel.json"))
    majors = []
    for rest in record.split('"cuda":')[1:]:
        major = rest.lstrip(' "').partition('"')[0].partition(".")[0]
        if major.isdecimal():
            majors.append(int(major))
    return majors


def requirements_of(info: str) -> list[str]:
    """The names that a distribution requires, outside any extra or in an extra such as cu12."""
    # Importing re would take longer than all of this.
    names = []
    for line in lines_of(f"{info}/METADATA", is_header=True):
        if not line.startswith("Requires-Dist:"):
            continue
        requirement, _, marker = line.removeprefix("Requires-Dist:").partition(";")
        _, has_extra, rest = marker.replace(" ", "").replace("'", '"').partition('extra=="')
        if not has_extra or is_build_name(rest.partition('"')[0]):
            names.append(name_in(requirement))
    return names


def name_in(requirement: str) -> str:
    """cuda_core for ``CUDA.Core[cu12] >= 1``."""
    name = ""
    for character in requirement.strip().lower():
        if character.isalnum():
            name += character
        elif character not in "-_.":
            break
        elif not name.endswith("_"):
            name += "_"
    return name


def selector_arguments(path: str) -> "Facts":
    """Read a selector, which may be of an earlier release. Any other file has no arguments."""
    header = lines_of(path, is_header=True)
    if not header or not header[0].startswith("# Written by cuwheel merge."):
        return {}

    import ast

    # The file ends in the call of activate, with a line for each argument: name=value,
    arguments = {}
    for line in reversed(lines_of(path)):
        name, equals, value = line.partition("=")
        if name == "activate(":
            break
        if equals:
            arguments[name] = ast.literal_eval(value.removesuffix(","))
    if "oldest_gpus" in arguments:  # cuwheel's first release had other arguments.
        oldest_gpus = arguments["oldest_gpus"].items()
        arguments["gpu_code"] = {major: (oldest, [], 0) for major, oldest in oldest_gpus}
        arguments.update(siblings=arguments["packages"], links_torch=False)
    return arguments


def describe(info: str, majors: list[int]) -> "Facts":
    """Describe an installed distribution by its files."""
    modules = []
    selector: Facts = {}
    is_merged = len(majors) > 1
    builds = {f"cu{major}" for major in majors}
    for row in lines_of(f"{info}/RECORD"):
        path = row.partition(",")[0]
        if not path.endswith((".py", ".so", ".pyd")):
            continue
        parts = path.partition(".")[0].removesuffix("/__init__").split("/")
        if is_merged and builds.intersection(parts):
            continue
        module = ".".join(parts)
        modules.append(module)
        if is_merged and path.endswith(".py"):
            selector = selector_arguments(os.path.join(os.path.dirname(info), path))
            if selector:
                modules = [module, *selector["siblings"]]
                break
    return {"majors": majors, "modules": modules, "selector": selector}


def find_relatives(
    own: str, imported: "dict[str, Facts]", installed: dict[str, str]
) -> "dict[str, Facts]":
    """Describe the CUDA distributions that requirements tie to this one, and itself.

    `imported` has those whose selectors have run, for a frozen program has no .dist-info. Each
    result's `needed` holds all that it requires, also through others.
    """
    majors = {}
    for name, info in installed.items():
        if name not in imported and os.access(f"{info}/cuwheel.json", os.F_OK):
            recorded = recorded_majors(info)
            if recorded:
                majors[name] = recorded
    names = [*imported, *majors]
    if len(names) == 1:
        return {}

    requires = {name: facts["requires"] for name, facts in imported.items()}
    needed = {}
    for start in names:
        reached = [start]
        for name in reached:  # The loop also visits what it appends.
            if name not in requires:
                requires[name] = requirements_of(installed[name]) if name in installed else []
            for other in requires[name]:
                if other not in reached:
                    reached.append(other)
        needed[start] = set(reached).intersection(names)

    family = [own]
    for member in family:  # The loop also visits what it appends.
        for name in names:
            if name not in family and (name in needed[member] or member in needed[name]):
                family.append(name)
    if len(family) == 1:
        return {}
    relatives = {}
    for name in family:
        facts = imported.get(name) or describe(installed[name], majors[name])
        relatives[name] = {**facts, "needed": needed[name]}
    return relatives
