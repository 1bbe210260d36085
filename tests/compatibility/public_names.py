"""Print, as JSON, what the cuwheel on the import path offers to a program and requires of it."""

import inspect
import json

import cuwheel
import cuwheel.backend

offers, requires = [], []


def public(holder):
    return getattr(holder, "__all__", None) or [name for name in dir(holder) if name[0] != "_"]


def describe_parameters(path, function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Python's own classes may have no signature.
        return
    for position, parameter in enumerate(parameters):
        name, kind = parameter.name, parameter.kind
        if kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            offers.append(f"{path} takes {kind.description} arguments")
            continue
        if kind != parameter.KEYWORD_ONLY:
            offers.append(f"{path} takes {name} at position {position}")
        if kind != parameter.POSITIONAL_ONLY:
            offers.append(f"{path} takes {name} by keyword")
        if parameter.default is parameter.empty:
            requires.append([path, name])


def describe_members(path, holder):
    for name in public(holder):
        describe(f"{path}.{name}", getattr(holder, name))


def describe(path, value):
    offers.append(path)
    if callable(value):
        describe_parameters(path, value)
    if inspect.isclass(value) and issubclass(value, Exception):
        offers.extend(f"{path} is caught as {base.__name__}" for base in value.__mro__)
    elif inspect.isclass(value):
        describe_members(path, value)


if __name__ == "__main__":
    for module in (cuwheel, cuwheel.backend, cuwheel.errors, cuwheel.ops, cuwheel.torch):
        describe_members(module.__name__, module)
    describe("cuwheel.__version__", cuwheel.__version__)
    describe_members("cuwheel.fuse(f)", cuwheel.fuse(lambda x: -x))
    print(json.dumps({"offers": offers, "requires": requires}))
