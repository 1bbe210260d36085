"""Compile several sources as one file, so that the headers that they share are read once."""

import math
import os
from dataclasses import replace
from pathlib import Path

from cuwheel._bindings.binding import Module
from cuwheel._engine.stage import WORK_DIR, Stage
from cuwheel._planner.target import SourceFile, Target
from cuwheel._scan import cpp
from cuwheel._settings.model import BuildOptions

_MOST_SOURCES = 16
"""In one file. Beyond that the headers cost little, and an edit or a spare core would cost much."""
_AS_WRITTEN = BuildOptions(cxx_flags=(f"-fmacro-prefix-map={WORK_DIR}/../=",))
"""Gives ``__FILE__`` the value that it has without ``unity``."""


def with_unity(target: Target, module: Module, stage: Stage) -> Target:
    """Return the target with those of the module's own sources joined that ask for it."""
    own = {stage.name_of(file) for file in module.files}
    sources = []
    groups: list[list[SourceFile]] = []
    for given in target.sources:
        source = given._replace(options=given.options or target.options)
        # An #include cannot name a file with one of these characters.
        can_be_included = source.name in own and not {'"', "\n", "\\"} & set(source.name)
        if not (source.options and source.options.unity and can_be_included):
            sources.append(given)
            continue
        for group in groups:
            if _are_alike(source, group[0]):
                group.append(source)
                break
        else:
            groups.append([source])

    units: list[SourceFile] = []
    for group in groups:
        unit_count = math.ceil(len(group) / _MOST_SOURCES)
        size = math.ceil(len(group) / unit_count)  # So 17 sources make 9 and 8, not 16 and 1.
        for start in range(0, len(group), size):
            stem = f"unity-{module.name}-{len(units)}"
            units.append(_joined(group[start : start + size], stem, stage))
    return replace(target, sources=(*sources, *units))


def _are_alike(one: SourceFile, other: SourceFile) -> bool:
    return _ending(one) == _ending(other) and one.options == other.options


def _ending(source: SourceFile) -> str:
    ending = os.path.splitext(source.name)[1]
    return ending if ending in (".c", ".cu") else ".cpp"


def _joined(members: list[SourceFile], stem: str, stage: Stage) -> SourceFile:
    """Write the file that includes some sources. The macros that each defines end with it."""
    first = members[0]
    if len(members) == 1:
        return first
    lines = []
    for member in members:
        code = cpp.without_comments(cpp.read(Path(stage.path(member.name))))
        macros = sorted({name for name, _ in cpp.macros_in(code)})
        lines += [f'#pragma push_macro("{name}")' for name in macros]
        lines.append(f'#include "{stage.as_included(member.name)}"')
        lines += [f'#pragma pop_macro("{name}")' for name in macros]
    name = stage.write(stem + _ending(first), os.fsencode("\n".join([*lines, ""])))
    release = f" for {first.compiled_for}" if first.compiled_for else ""
    assert first.options is not None
    return first._replace(
        name=name,
        shown_as=f"{first.subject.removesuffix(release)} and {len(members) - 1} more{release}",
        options=first.options.extended(_AS_WRITTEN),
        members=tuple(member.name for member in members),
    )
