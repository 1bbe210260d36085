"""Find the host functions that a CUDA source defines for other code to call.

A kernel module is compiled for the GPU alone, so no compiler ever sees them. This reads the text,
and passes over whatever a macro could make device code.
"""

import re
from collections.abc import Iterator

from cuwheel._kernels.core import cpp

_PUNCTUATION = re.compile(r"[{};]")
_OPEN_SCOPE = re.compile(r'\s*(?:(?:inline\s+)?namespace\s+[\w:]+|extern\s*"C")\s*')
_FUNCTION = re.compile(r"([^=(]*[\s*&])([\w:]+)\s*\(.*\)[^()=]*", re.S)
_DEVICE_CODE = re.compile(r"\b__(?:global|device)__\b")
_NOT_FOR_OTHERS = re.compile(r"\b(?:static|inline|constexpr|template|[A-Z][A-Z\d_]+)\b")


def host_functions_in(code: str) -> list[str]:
    """List the names of the host functions. ``code`` has no comments or literals."""
    names = []
    for head, body in _definitions(cpp.without_directives(code)):
        function = _FUNCTION.fullmatch(head)
        if not function or _DEVICE_CODE.search(head):
            continue
        before_name, name = function.groups()
        is_macro = not before_name.strip() or name.isupper()
        if is_macro or name == "main":
            continue
        launches_kernel = "<<<" in body
        if launches_kernel or not _NOT_FOR_OTHERS.search(before_name.replace('"C"', "")):
            names.append(name)
    return list(dict.fromkeys(names))


def _definitions(code: str) -> Iterator[tuple[str, str]]:
    """Yield what stands before and inside each pair of braces that lies in no other definition."""
    depth = 0  # The braces of a namespace or an extern "C" do not count.
    head_start = body_start = 0
    for mark in _PUNCTUATION.finditer(code):
        if mark[0] == "{":
            if depth > 0:
                depth += 1
            elif not _OPEN_SCOPE.fullmatch(code, head_start, mark.start()):
                body_start = mark.start()
                depth = 1
        elif mark[0] == "}" and depth > 0:
            depth -= 1
            if depth == 0:
                yield code[head_start:body_start], code[body_start : mark.end()]
        if depth == 0:
            head_start = mark.end()
