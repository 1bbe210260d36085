"""Compile one source several times, each time with other macros."""

import os
from dataclasses import replace

from cuwheel._engine.stage import Stage
from cuwheel._engine.store import digest_of
from cuwheel._planner.nvcc_quoting import plain_name
from cuwheel._planner.target import SourceFile, Target
from cuwheel._settings.model import BuildOptions
from cuwheel.errors import ProjectError


def with_variants(target: Target, stage: Stage) -> Target:
    """Return the target with one source for each of the ``variants`` of its sources."""
    sources = []
    for source in target.sources:
        if source.options and source.options.variants:
            for defines in dict.fromkeys(source.options.variants):
                sources.append(_variant(source, source.options, defines, stage))
        else:
            sources.append(source)
    return replace(target, sources=tuple(sources))


def _variant(
    source: SourceFile, options: BuildOptions, defines: tuple[str, ...], stage: Stage
) -> SourceFile:
    """Write a file that includes the source, since nvcc makes symbols of a file's name."""
    if {'"', "\n", "\\"} & set(source.name):
        raise ProjectError(f"{source.name}: `variants` cannot include this name", "rename the file")
    digest = digest_of(os.fsencode("\0".join([source.name, *defines])))[:12]
    name = f"variant-{digest}-{plain_name(os.path.basename(source.name))}"
    text = f'#include "{stage.as_included(source.name)}"\n'
    return source._replace(
        name=stage.write(name, os.fsencode(text)),
        shown_as=f"{source.subject} ({' '.join(defines)})",
        options=options.extended(BuildOptions(defines=defines)),
        members=(source.name,),
    )
