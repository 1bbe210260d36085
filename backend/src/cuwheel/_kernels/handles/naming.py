"""Python names for C++ kernels, parameters, structs and fields."""

import keyword
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from cuwheel._kernels.handles.signature import Parameter, Signature, Variable

# What a generated module defines or relies on, besides its kernels and structs.
MODULE_NAMES = frozenset({"PTX", "KERNELS", "annotations", "dict", "str", "tuple"})
_MODULE_PRIVATE = re.compile(
    r"__.*|_(rt|typing|runtime|launcher|arrays|variables|image\d+|layout_.*|Like_.*)"
    r"|_torch_(guards|hooks|kernels|library|private)"
)


def identifier(text: str) -> str:
    """Return a C++ name as a Python one.

    ``scale<float,-4>`` gives ``scale_float_minus4``, and ``lambda`` gives ``lambda_``.
    """
    # Python normalises identifiers, so two spellings of one name must be seen as one here.
    text = unicodedata.normalize("NFKC", text).replace("-", "minus")
    words = "".join(each if f"_{each}".isidentifier() else " " for each in text).split()
    name = "_".join(words)
    return f"{name}_" if keyword.iskeyword(name) or name == "__debug__" else name


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Return the names, with ``_`` after a taken one and ``_2``, ``_3`` after a repeated one."""
    reserved = set(taken)
    wanted = [f"{name}_" if name in reserved else name for name in names]
    unavailable = reserved | set(wanted)
    seen = set()
    result = []
    for name in wanted:
        chosen = name
        if name in seen:
            number = 2
            while f"{name}_{number}" in unavailable:
                number += 1
            chosen = f"{name}_{number}"
        seen.add(name)
        unavailable.add(chosen)
        result.append(chosen)
    return result


def public(text: str, fallback: str) -> str:
    """Return an identifier with no leading underscore, as a named tuple's fields must be."""
    name = identifier(text.lstrip("_"))
    return name if name.isidentifier() and name[0] != "_" else f"{fallback}{name}"


def parameter_names(signature: Signature) -> list[str]:
    """Return a distinct Python name for each parameter, unnamed ones included."""
    names = []
    for position, parameter in enumerate(signature.parameters):
        # Type checkers take two leading underscores to mean positional-only.
        name = identifier(re.sub(r"^__+", "_", parameter.name))
        names.append(name or f"arg{position}")
    return distinct(names)


def handle_names(signatures: Sequence[Signature]) -> list[str]:
    """Return each kernel's name, lengthened only as far as it takes to tell it from the others."""
    names = [_handle_name(each.name) for each in signatures]
    for lengthen in (_with_scope, _with_types, _with_file):
        clashing = defaultdict(list)
        for index, name in enumerate(names):
            clashing[name].append(index)
        for indices in clashing.values():
            if len(indices) > 1:
                longer = lengthen([signatures[index] for index in indices])
                for index, text in zip(indices, longer, strict=True):
                    names[index] = _handle_name(text)
    return distinct(names, MODULE_NAMES)


def variable_names(variables: Sequence[Variable], taken: Iterable[str]) -> list[str]:
    """Return each variable's name, by the rules for kernels."""
    signatures = []
    for each in variables:
        parameters = (Parameter("", each.type),)
        signatures.append(Signature(each.symbol, each.name, each.scope, parameters, each.file, 0))
    return distinct(handle_names(signatures), taken)


def _handle_name(text: str) -> str:
    """Return an identifier that is none of a generated module's private names."""
    name = identifier(re.sub(r"(?<=[<, ])_+", "", text))  # scale<__half> gives scale_half
    if _MODULE_PRIVATE.fullmatch(name):
        return public(name, "kernel")
    return name or "kernel"


def _with_scope(clashing: list[Signature]) -> list[str]:
    """Prepend the namespaces, if they differ."""
    one_scope = len({each.scope for each in clashing}) == 1
    return [each.name if one_scope else each.qualified_name for each in clashing]


def _with_types(overloads: list[Signature]) -> list[str]:
    """Append the types of the parameters in which the overloads differ."""
    differing = _differing_types(overloads)
    brief = [re.sub(r"\b(?:const|volatile)\b", "", text) for text in differing]
    if len({identifier(text) for text in brief}) < len(set(differing)):
        # Some would get one name without their `const` or `*`, so the names must show those.
        brief = [text.replace("*", " ptr ") for text in differing]
    return [f"{name} {text}" for name, text in zip(_with_scope(overloads), brief, strict=True)]


def _differing_types(overloads: list[Signature]) -> list[str]:
    """Return each overload's parameter types as one text, without those that all have."""
    shared = set()
    for position in range(min(len(each.parameters) for each in overloads)):
        if len({each.parameters[position].type.spelling for each in overloads}) == 1:
            shared.add(position)
    texts = []
    for overload in overloads:
        spellings = []
        for position, parameter in enumerate(overload.parameters):
            if position not in shared:
                spellings.append(parameter.type.spelling)
        texts.append(" ".join(spellings))
    return texts


def _with_file(clashing: list[Signature]) -> list[str]:
    """Append the stem of the file that defines each kernel."""
    names = []
    for name, kernel in zip(_with_scope(clashing), clashing, strict=True):
        stem = os.path.basename(kernel.file).partition(".")[0]
        names.append(f"{name} {stem}")
    return names
