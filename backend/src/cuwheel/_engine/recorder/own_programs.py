"""Watch every program that this process starts, apart from those of the engine's steps."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, MutableMapping

from cuwheel._engine.recorder.library import RecorderLibrary

_EARLIER = "_CUWHEEL_UNWATCHED"


@contextlib.contextmanager
def watching_children(recorder: RecorderLibrary, log: str) -> Iterator[None]:
    """Set the variables under which programs write to a log, for the length of the block."""
    variables = recorder.variables(log, os.environ) or {}
    earlier = {name: os.environ.get(name) for name in (*variables, _EARLIER)}
    os.environ.update(variables)
    os.environ[_EARLIER] = json.dumps(earlier)
    try:
        yield
    finally:
        _put_back(earlier, os.environ)


def without_recorder(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables as they would be with no such block, since they are part of keys."""
    variables = dict(environment)
    while _EARLIER in variables:
        _put_back(json.loads(variables[_EARLIER]), variables)
    return variables


def _put_back(earlier: Mapping[str, str | None], variables: MutableMapping[str, str]) -> None:
    for name, value in earlier.items():
        if value is None:
            variables.pop(name, None)
        else:
            variables[name] = value
