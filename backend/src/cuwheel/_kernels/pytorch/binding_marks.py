"""Read from a C++ file's operator schemas which tensors its functions write to.

C++ cannot tell: a kernel writes through a tensor taken by value or by const reference too.
"""

import re
from collections import defaultdict
from dataclasses import replace

from cuwheel._kernels.core import cpp
from cuwheel._kernels.pytorch.functions import HostCode, HostFunction

_LITERAL = r'"((?:\\.|[^"\\\n])*)"'
# Adjacent literals, and what follows them in their statement.
_STRING = re.compile(rf'(?P<text>(?:{_LITERAL}\s*)+)(?P<rest>[^;"]*)')
_SCHEMA = re.compile(r"\s*(?:\w+::)?([\w.]+)\s*\((.*)\)\s*->(.*)")
# A written tensor: `Tensor!`, or `Tensor(a!)` with the alias a.
_MARK = re.compile(r"\bTensor[\s?\[\]]*(?:\(\s*(?P<alias>\w*)\s*)?!")
# An ops.def whose first argument is more than literals.
_BUILT_SCHEMA = re.compile(
    rf"\bdef\s*\((?!\s*(?:(?:TORCH_SELECTIVE_SCHEMA|torch::schema)\s*\(\s*)?(?:{_LITERAL}\s*)+[,)])"
)
_MACRO_CALL = re.compile(r"\b(?!TORCH_|STABLE_TORCH_)[A-Z][A-Z0-9_]+\s*\(([^;{}]*)\)")
_COMMA = re.compile(r",(?![^\[]*\])")


def chosen_by(text: str, code: HostCode) -> tuple[HostCode, str]:
    """Keep the functions that a C++ text names, with the writes that its schemas mark.

    Also return a warning, or "".
    """
    # The text is searched, since a declaration leaves no trace in an object file.
    words = set(re.findall(r"\w+", text))
    functions = [each for each in code.functions if each.name in words]
    text = cpp.without_comments(text)
    followers = _words_after_strings(text)

    described: set[int] = set()
    unmatched = []
    doubtful = _registered_by_macros(text, functions)
    for string, following_words in followers.items():
        marks_a_write = _MARK.search(string) is not None
        fitting = []
        schema = _SCHEMA.fullmatch(string)
        if schema:
            name, listed, result = schema.groups()
            # ops.def or ops.impl names the function. With neither, it has the operator's name.
            names = following_words | followers.get(name, {name})
            arguments = [each for each in _COMMA.split(listed) if each.strip() not in ("", "*")]
            for index, function in enumerate(functions):
                if function.name in names and _fits(function, arguments):
                    functions[index] = _marked(function, arguments, result)
                    fitting.append(index)
            if marks_a_write and not fitting:
                # A lambda or a macro may stand between the schema and its function.
                for function in functions:
                    if function.name in names or _fits(function, arguments):
                        doubtful.add(function.name)
        described.update(fitting)
        if marks_a_write and not fitting:
            unmatched.append(string.partition("(")[0].strip())

    others = []
    for index, function in enumerate(functions):
        if index in described:
            continue
        if function.name in doubtful:
            functions[index] = replace(function, has_unread_schema=True)
        else:
            others.append(function.name)
    warning = ""
    if unmatched and others:
        warning = (
            f"no function fits the schema of {', '.join(unmatched)}, so torch.compile may lose a "
            f"write of {', '.join(others)}; name the function in ops.impl, with the schema's "
            "parameters, or declare each tensor that it writes as Tensor&"
        )
    return code._replace(functions=functions), warning


def _words_after_strings(code: str) -> dict[str, set[str]]:
    """Return each string's followers: ``ops.impl("add", &my_add)`` gives ``my_add`` for ``add``."""
    followers: dict[str, set[str]] = defaultdict(set)
    for found in _STRING.finditer(code):
        string = "".join(re.findall(_LITERAL, found["text"]))
        followers[string].update(re.findall(r"\w+", found["rest"]))
    return followers


def _registered_by_macros(text: str, functions: list[HostFunction]) -> set[str]:
    """Return the names of the functions for which a macro or other code may build a schema."""
    _, opening, registration = text.partition("TORCH_LIBRARY")
    if not opening:
        return set()
    if _BUILT_SCHEMA.search(text):
        return {each.name for each in functions}
    return set(re.findall(r"\w+", " ".join(_MACRO_CALL.findall(registration))))


def _fits(function: HostFunction, arguments: list[str]) -> bool:
    """Return whether a function takes its tensors where a schema does."""
    tensors = [each.lstrip().startswith("Tensor") for each in arguments]
    return tensors == [kind.holds_tensor for _, kind in function.parameters]


def _marked(function: HostFunction, arguments: list[str], result: str) -> HostFunction:
    """Return the function with what its schema says of the arguments that it writes and returns."""
    marks = {}  # the alias of each written argument, by its position
    for position, argument in enumerate(arguments):
        mark = _MARK.search(argument)
        if mark:
            marks[position] = mark["alias"]
    returned = function.returned
    result_mark = _MARK.search(result)
    if result_mark and result_mark["alias"] and not function.result.is_tuple:
        for position, alias in marks.items():
            _, kind = function.parameters[position]
            if alias == result_mark["alias"] and kind.plain == function.result.plain:
                returned = position
                break
    return replace(function, marked=function.marked.union(marks), returned=returned)
