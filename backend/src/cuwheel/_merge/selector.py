"""Write the files that pick a build at import: a package's ``__init__.py``, a module's ``.py``."""

import ast
import builtins
import functools
import posixpath
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from cuwheel._merge import freezing
from cuwheel._merge.input_majors import major_variable
from cuwheel._merge.input_wheels import InputWheel, cuda_builds
from cuwheel._merge.merged_layout import MergedLayout, dotted
from cuwheel._merge.merged_requirements import ByExtra
from cuwheel._merge.selector_facts import (
    distributions_that_count,
    facts_for_choice,
    facts_of_requirements,
)
from cuwheel._wheelfile.merged_package import selector_header

_PARTS = (
    "dlls",
    "machine",
    "gpus",
    "choice",
    "relatives",
    "agreement",
    "frozen",
    "add_ons",
    "failed_imports",
    "missing",
    "activation",
)
_IMPORT_OF_A_PART = re.compile(r"^from cuwheel\S+ import (\([^)]*\)|.*)\n", re.MULTILINE)

# Other distributions' selectors read the arguments at its end, so each keeps a line of its own.
_FRAME = """\
{header}
#
# This file picks the build for one CUDA major, and then runs that build's own code as this
# module. Set {variable} to make the choice yourself.


def __bundle__():
    # Never called. Tools such as PyInstaller read here what a frozen program needs.
{bundle}


def __select__(namespace):
    del namespace["__select__"], namespace["__bundle__"]

{body}

{version_lookups}

    activate(
        namespace,
        frozen_versions,
{arguments}
    )


__select__(__select__.__globals__)
"""


def selector_sources(
    wheels: Sequence[InputWheel], layout: MergedLayout, name: str, requirements: ByExtra
) -> dict[str, bytes]:
    """Return the selector of each package and of each module outside them, by its path."""
    variable = major_variable(name)
    with_cuda = cuda_builds(wheels)
    facts = facts_for_choice(with_cuda) | facts_of_requirements(with_cuda, name, requirements)
    has_cpu = len(with_cuda) < len(wheels)
    version_lookups = freezing.version_lookups(distributions_that_count(with_cuda))
    members = (*layout.packages, *layout.modules)
    sources = {}
    for member in members:
        is_package = member in layout.packages
        majors = layout.majors_with(member, wheels)
        folders = {major: layout.build_folder(member, major) for major in majors}
        path = f"{member}/__init__.py" if is_package else f"{member}.py"
        here = posixpath.dirname(path)
        libraries = {}
        for wheel in wheels:
            libraries[wheel.major] = freezing.contested_libraries(wheel, layout, here)
        arguments = {
            "name": dotted(member),
            "is_package": is_package,
            "folders": folders,
            "libraries": libraries,
            "nuitka_options": freezing.nuitka_options(layout, has_cpu),
            "siblings": [dotted(other) for other in members if other != member],
            "variable": variable,
            "has_cpu": has_cpu,
            **facts,
        }
        sources[path] = _FRAME.format(
            header=selector_header(folders),
            variable=variable,
            bundle=textwrap.indent(freezing.imports_of_builds(wheels, layout, member), "    "),
            version_lookups=textwrap.indent(version_lookups, "    "),
            body=textwrap.indent(_body(), "    "),
            arguments="\n".join(f"        {key}={value!r}," for key, value in arguments.items()),
        ).encode()
    return sources


@functools.cache
def _body() -> str:
    """Return the files of ``selector_parts`` as one text, with their imports at its start."""
    imports: set[str] = set()
    definitions = []
    for part in _PARTS:
        file = Path(__file__).with_name("selector_parts") / f"{part}.py"
        without_docstring = file.read_text(encoding="utf-8").split('"""', 2)[2]
        start, keyword, rest = without_docstring.partition("\ndef ")
        for line in _IMPORT_OF_A_PART.sub("", start).splitlines():
            if line:
                imports.add(line)
        definitions.append((keyword + rest).replace("\n\n\n", "\n\n"))
    code = "".join(definitions).rstrip()
    used = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    used_builtins = used.intersection(dir(builtins)) - {"_"}
    built_in = textwrap.fill(", ".join(sorted(used_builtins)), 88)
    return "\n".join(
        [
            "# On a reload, the globals hold the build's own names, which may hide these.",
            f"from builtins import (\n{textwrap.indent(built_in, '    ')}\n)",
            *sorted(imports),
            code,
        ]
    )
