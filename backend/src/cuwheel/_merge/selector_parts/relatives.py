"""Find the installed CUDA distributions that require this one, or that it requires.

Each is described by its ``majors``, its ``modules`` and what it ``requires``. A merged one also has
a ``selector``: the arguments that its selector gives to ``activate``.
"""

import os
import sys

from cuwheel._merge.selector_parts import Facts
from cuwheel._merge.selector_parts.machine import names_in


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


def info_folders() -> dict[str, str]:
    """The .dist-info folder of each installed distribution."""
    folders: dict[str, str] = {}
    for site in sys.path:
        for entry in names_in(site):
            if entry.endswith(".dist-info"):
                name = entry.partition("-")[0].lower().replace(".", "_")
                folders.setdefault(name, os.path.join(site, entry))
    return folders


def recorded_majors(info: str) -> list[int]:
    """The majors in cuwheel's build record. Importing json would take longer than all of this."""
    if not os.access(f"{info}/cuwheel.json", os.F_OK):
        return []
    record = "".join(lines_of(f"{info}/cuwheel.json"))
    majors = []
    for rest in record.split('"cuda":')[1:]:
        major = rest.lstrip(' "').partition('"')[0].partition(".")[0]
        if major.isdecimal():
            majors.append(int(major))
    return majors


def required_by(info: str) -> list[str]:
    """The distributions that one requires, plainly or in an extra such as cu12."""
    import re

    names = []
    for line in lines_of(f"{info}/METADATA", is_header=True):
        requirement = re.match(r"Requires-Dist: *([\w.-]+)", line)
        extra = re.search(r"""extra *== *["']([^"']*)""", line)
        if requirement and (not extra or re.fullmatch(r"cu\d+", extra[1])):
            names.append(re.sub(r"[-_.]+", "_", requirement[1]).lower())
    return names


def selector_arguments(path: str) -> "Facts":
    """Read a selector, which may be of an earlier release. Any other file has no arguments."""
    import ast

    header = lines_of(path, is_header=True)
    if not header or not header[0].startswith("# Written by cuwheel merge."):
        return {}
    arguments = {}
    for line in reversed(lines_of(path)):
        name, equals, value = line.partition("=")
        if name == "activate(":
            break
        if equals:
            arguments[name] = ast.literal_eval(value.removesuffix(","))
    if "oldest_gpus" in arguments:  # The first release's.
        floors = arguments["oldest_gpus"].items()
        arguments["gpu_code"] = {major: (oldest, [], 0) for major, oldest in floors}
        arguments.update(siblings=arguments["packages"], links_torch=False)
    return arguments


def described(info: str, majors: list[int]) -> "Facts":
    """Describe an installed distribution by its files."""
    modules = []
    selector: Facts = {}
    builds = {f"cu{major}" for major in majors} if len(majors) > 1 else set()
    for row in lines_of(f"{info}/RECORD"):
        path = row.partition(",")[0]
        parts = path.partition(".")[0].removesuffix("/__init__").split("/")
        if path.endswith((".py", ".so", ".pyd")) and not builds.intersection(parts):
            modules.append(".".join(parts))
            if builds and path.endswith(".py"):
                selector = selector_arguments(os.path.join(os.path.dirname(info), path))
                if selector:
                    modules = [modules[-1], *selector["siblings"]]
                    break
    return {"majors": majors, "modules": modules, "selector": selector}


def find_relatives(own: str, imported: "dict[str, Facts]") -> "dict[str, Facts]":
    """Describe the CUDA distributions that requirements tie to this one, and itself.

    `imported` has those whose selectors have run, for a frozen program has no .dist-info. Each
    result's `needed` holds all that it requires, also through others.
    """
    folders = info_folders()
    majors = {name: recorded_majors(info) for name, info in folders.items() if name not in imported}
    names = [*imported, *(name for name in majors if majors[name])]
    if len(names) == 1:
        return {}

    requires = {name: facts["requires"] for name, facts in imported.items()}
    needed = {}
    for start in names:
        reached = [start]
        for name in reached:  # It grows.
            if name not in requires:
                requires[name] = required_by(folders[name]) if name in folders else []
            reached += [other for other in requires[name] if other not in reached]
        needed[start] = set(reached).intersection(names)

    family = [own]
    for member in family:  # It grows.
        for name in names:
            if name not in family and (name in needed[member] or member in needed[name]):
                family.append(name)
    relatives = {}
    for name in family:
        facts = imported.get(name) or described(folders[name], majors[name])
        relatives[name] = {**facts, "needed": needed[name]}
    return relatives if len(family) > 1 else {}
