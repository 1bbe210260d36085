"""Take the ``extra`` out of an environment marker. ``packaging`` has no public way to do it."""

import re
from collections import deque

from packaging.markers import Marker
from packaging.utils import canonicalize_name

# These match a marker as packaging prints it, with single spaces.
_OPERAND = r"""(?:"[^"]*"|'[^']*'|[\w.]+)"""
_TOKEN = re.compile(rf"[()]|\b(?:and|or)\b|{_OPERAND} (?:not in|in|[<>=!~]+) {_OPERAND}")
_ON_EXTRA = re.compile(r'extra == "([^"]*)"|"([^"]*)" == extra')

_Condition = str | bool
"""What is left of a marker once the extra is known: its text, or a bool if that settles it."""


def conditions_by_extra(marker: Marker | None) -> dict[str, Marker | None]:
    """Return the rest of the marker for each extra that brings the requirement.

    "" stands for no extra, and None for no further condition.
    """
    if marker is None:
        return {"": None}
    tokens = _TOKEN.findall(str(marker))
    extras = [""]
    for token in tokens:
        tested = _tested_extra(token)
        if tested:
            extras.append(tested)
    conditions: dict[str, Marker | None] = {}
    for extra in extras:
        condition = _parse_or(deque(tokens), extra)
        if isinstance(condition, str):
            conditions[extra] = Marker(condition)
        elif condition:
            conditions[extra] = None
    return conditions


def with_extra(condition: Marker | None, extra: str) -> Marker | None:
    """Return the marker that holds when `condition` does and the extra is asked for."""
    if not extra:
        return condition
    return Marker(f'({condition}) and extra == "{extra}"' if condition else f'extra == "{extra}"')


def _tested_extra(token: str) -> str | None:
    """Return the extra that a comparison tests for, or None if it tests something else."""
    match = _ON_EXTRA.fullmatch(token)
    if match:
        return canonicalize_name(match[1] or match[2] or "")
    if token.startswith("extra ") or token.endswith(" extra"):
        raise ValueError("an extra can be tested only with ==")
    return None


def _parse_or(tokens: deque[str], extra: str) -> _Condition:
    """Consume ``a or b or ...``, and return what is left of it when `extra` is asked for."""
    parts = [_parse_and(tokens, extra)]
    while tokens and tokens[0] == "or":
        tokens.popleft()
        parts.append(_parse_and(tokens, extra))
    if True in parts:
        return True
    return _join(" or ", parts) or False


def _parse_and(tokens: deque[str], extra: str) -> _Condition:
    """Consume ``a and b and ...``, and return what is left of it when `extra` is asked for."""
    parts = [_parse_atom(tokens, extra)]
    while tokens and tokens[0] == "and":
        tokens.popleft()
        parts.append(_parse_atom(tokens, extra))
    if False in parts:
        return False
    return _join(" and ", parts) or True


def _parse_atom(tokens: deque[str], extra: str) -> _Condition:
    """Consume one comparison or one group in parentheses, and return what is left of it."""
    token = tokens.popleft()
    if token == "(":
        inner = _parse_or(tokens, extra)
        tokens.popleft()  # The closing parenthesis.
        return inner
    tested = _tested_extra(token)
    return token if tested is None else tested == extra


def _join(operator: str, parts: list[_Condition]) -> str:
    """Join the parts that are still text, in parentheses where ``or`` needs them."""
    texts = [part for part in parts if isinstance(part, str)]
    text = operator.join(texts)
    return f"({text})" if len(texts) > 1 and operator == " or " else text
