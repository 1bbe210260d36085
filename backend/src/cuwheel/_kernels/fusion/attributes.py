"""The attributes that a trace has read, so that a call can tell whether the trace still holds.

Those of the object that was fused count, and those of each ``torch.nn.Module`` that took part.
"""

import functools
import inspect
import sys
from collections import deque
from collections.abc import Iterator
from types import FrameType
from typing import Any

from cuwheel._kernels.fusion.dtypes import as_number
from cuwheel._kernels.fusion.fusion_error import FusionError
from cuwheel._kernels.fusion.instructions import holds_stand_in
from cuwheel._kernels.runtime import _torch_private

_CONSTANTS = (bool, int, float, str, bytes, type(None))
# With one of these, a function can read an attribute that its code does not name.
_READ_ANY = frozenset(("getattr", "hasattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"))
_ABSENT = object()


class Snapshot:
    """Attributes, and copies of the values that they had."""

    def __init__(self) -> None:
        self.attributes: list[tuple[object, str, object]] = []
        self.arrays: list[tuple[Any, bytes]] = []
        self.sizes: list[tuple[dict[str, object], int]] = []
        """Each object's ``__dict__`` and its length, since a new attribute may hide the class's."""

    def __bool__(self) -> bool:
        return bool(self.attributes or self.sizes)

    def holds(self) -> bool:
        """Whether all is as it was."""
        for own, size in self.sizes:
            if len(own) != size:
                return False
        for array, content in self.arrays:
            if array.tobytes() != content:
                return False
        return self.values_hold()

    def values_hold(self) -> bool:
        """Whether each attribute is as it was. ``torch.compile`` reads this, and guards on them."""
        for owner, name, kept in self.attributes:
            if not _is_same(getattr(owner, name, _ABSENT), kept):
                return False
        return True


class AttributeReads:
    """Collects, during a trace, the objects that take part and the names that its code uses."""

    def __init__(self, fused: object = None) -> None:
        self._owners: dict[int, tuple[object, dict[str, object]]] = {}
        """Each with the attributes that it had at first."""
        self._names: set[str] = set()
        """The attributes and globals that the user's code names."""
        self._texts: set[str] = set()
        """Its string constants."""
        self._names_in_torch: dict[int, set[str]] = {}
        """The names that torch's own methods use, by the id of their module."""
        self._inner: list[Snapshot] = []
        for owner in owners_of(fused):
            self._note_owner(owner)

    def note_function(self, frame: FrameType) -> None:
        """Note a function of the user's, which may read from any object that it can reach."""
        code = frame.f_code
        self._names.update(code.co_names)
        for constant in code.co_consts:
            if isinstance(constant, str):
                self._texts.add(constant)
        reachable = list(frame.f_locals.values())
        for name in code.co_names:
            reachable.append(frame.f_globals.get(name))
        for each in reachable:
            if _is_module(each):
                self._note_owner(each)

    def note_method_of_torch(self, frame: FrameType) -> None:
        """Note one of torch's own functions, which reads only from its ``self``."""
        code = frame.f_code
        if code.co_varnames[:1] == ("self",) and _is_module(frame.f_locals.get("self")):
            module = frame.f_locals["self"]
            self._note_owner(module)
            self._names_in_torch.setdefault(id(module), set()).update(code.co_names)

    def include(self, inner: Snapshot) -> None:
        """Note what another fused function has read, whose graph becomes a part of this one."""
        if not any(each is inner for each in self._inner):
            self._inner.append(inner)

    def snapshot(self) -> Snapshot:
        """Return the values that the finished trace may rest on."""
        snapshot = Snapshot()
        seen: set[int] = set()
        for owner, at_first in self._owners.values():
            _refuse_effects(owner, at_first)
            self._copy(owner, snapshot, seen)
        for inner in self._inner:
            snapshot.attributes += inner.attributes
            snapshot.arrays += inner.arrays
            snapshot.sizes += inner.sizes
        return snapshot

    def _note_owner(self, owner: object) -> None:
        if id(owner) not in self._owners:
            self._owners[id(owner)] = owner, dict(getattr(owner, "__dict__", {}))

    def _copy(self, value: Any, snapshot: Snapshot, seen: set[int]) -> object:
        """Return a value with its containers copied, and add its objects to the snapshot."""
        if isinstance(value, _CONSTANTS) or id(value) in seen or _is_code(value):
            return value
        if as_number(value) is not None:  # A NumPy scalar cannot change either.
            return value
        if isinstance(value, set):
            return set(value)
        seen.add(id(value))
        if isinstance(value, dict | list | tuple | deque):
            copied: object
            if isinstance(value, dict):
                copied = {key: self._copy(each, snapshot, seen) for key, each in value.items()}
            else:
                copied = [self._copy(each, snapshot, seen) for each in value]
            seen.remove(id(value))  # It was there only in case it holds itself.
            return copied
        if hasattr(type(value), "__array_interface__"):
            snapshot.arrays.append((value, value.tobytes()))
        elif inspect.ismethod(value) or isinstance(value, functools.partial):
            for owner in owners_of(value):
                self._copy(owner, snapshot, seen)
        else:
            self._add_attributes(value, snapshot, seen)
        return value

    def _add_attributes(self, owner: object, snapshot: Snapshot, seen: set[int]) -> None:
        own = getattr(owner, "__dict__", {})
        snapshot.sizes.append((own, len(own)))
        for name in sorted(self._names_read_from(owner)):
            value = getattr(owner, name, _ABSENT)
            if hasattr(type(value), "__dlpack__") and not hasattr(value, "__array_interface__"):
                raise tensor_error(type(owner).__name__, name)
            snapshot.attributes.append((owner, name, self._copy(value, snapshot, seen)))

    def _names_read_from(self, owner: object) -> set[str]:
        """Return the attributes of an object that the traced code may have read."""
        own = getattr(owner, "__dict__", {})
        present = set(own)
        if _is_module(owner):
            for table in _torch_private.MODULE_TABLES:
                present.update(own.get(table, ()))
        read = set()
        for name in self._names | self._names_in_torch.get(id(owner), set()):
            if name in present or _is_data_of_class(owner, name):
                read.add(name)
        if _READ_ANY.isdisjoint(self._names):
            return read

        # As in getattr(self, "scale", 1), any attribute may be meant, and any text may name one.
        read |= set(own).difference(_torch_private.MODULE_TABLES)
        read |= set(own.get("_modules", ()))
        for text in self._texts:
            is_absent = inspect.getattr_static(owner, text, _ABSENT) is _ABSENT
            if text.isidentifier() and (is_absent or _is_data_of_class(owner, text)):
                read.add(text)
        return read


def owners_of(fused: object) -> Iterator[object]:
    """Yield the objects that a callable brings along: itself, its ``self``, its bound arguments."""
    if isinstance(fused, functools.partial):
        for each in (fused.func, *fused.args, *fused.keywords.values()):
            yield from owners_of(each)
    elif inspect.ismethod(fused):
        yield from owners_of(fused.__self__)
    elif not isinstance(fused, _CONSTANTS) and not _is_code(fused):
        yield fused


def tensor_error(owner: str, name: str) -> FusionError:
    """Return the error for a tensor that is an attribute, and so could change unseen."""
    return FusionError(
        f"{owner} has the tensor {name!r}, which a fused function cannot keep",
        "fuse a function that takes it as a parameter, and call that from forward()",
    )


def _is_same(now: Any, kept: Any) -> bool:
    """Whether a value still equals ``kept``, the copy that ``_copy`` made of it."""
    if isinstance(kept, _CONSTANTS):
        # 2 and 2.0 give other dtypes, and a NaN does not equal itself.
        return type(now) is type(kept) and (now == kept or (now != now and kept != kept))
    if isinstance(kept, dict):
        if not isinstance(now, dict) or len(now) != len(kept):
            return False
        if not kept:
            return True
        return list(now) == list(kept) and _is_same(list(now.values()), list(kept.values()))
    if isinstance(kept, list):
        if not isinstance(now, (list, tuple, deque)) or len(now) != len(kept):
            return False
        return all(_is_same(now[index], each) for index, each in enumerate(kept))
    if isinstance(kept, set):
        return isinstance(now, set) and now == kept
    if isinstance(kept, functools.partial):  # To torch.compile, no partial `is` itself.
        return isinstance(now, functools.partial) and _is_same(_parts(now), _parts(kept))
    return now is kept


def _parts(bound: "functools.partial[Any]") -> list[object]:
    return [bound.func, list(bound.args), bound.keywords]


def _refuse_effects(owner: object, at_first: dict[str, object]) -> None:
    """Raise if the plain function would do more in each call than to compute its results."""
    kind = type(owner).__name__
    own = getattr(owner, "__dict__", {})
    for name, value in own.items():
        earlier = at_first.get(name)
        # What is set once, as by a cached property, is the same in each call.
        is_changed = earlier is not None and not _is_same(value, earlier) and value is not earlier
        if is_changed or holds_stand_in(value):
            raise FusionError(
                f"a fused function cannot set {kind}.{name}, since its Python runs only once",
                "set it outside the fused function",
            )
    if _is_module(owner) and any(own.get(name) for name in _torch_private.BACKWARD_HOOKS):
        raise FusionError(
            f"{kind} has a backward hook, which a fused function would not call",
            "put the hook on a module that calls the fused function",
        )


def _is_module(given: object) -> bool:
    module_class = getattr(sys.modules.get("torch.nn"), "Module", ())
    return issubclass(type(given), module_class)


def _is_code(given: object) -> bool:
    """Whether its attributes are not watched: it is a module, a class, a function or the like.

    That includes a fused function, which watches the attributes that it reads by itself.
    """
    if inspect.ismodule(given) or inspect.isclass(given):
        return True
    if inspect.isroutine(given) and not inspect.ismethod(given):
        return True
    kind = type(given)
    is_own = kind.__module__.partition(".")[0] == "cuwheel"
    return is_own or kind is object or kind.__name__ in ("ufunc", "dtype")


def _is_data_of_class(owner: object, name: str) -> bool:
    """Whether the class gives that attribute a default or a slot."""
    found = inspect.getattr_static(type(owner), name, _ABSENT)
    if found is _ABSENT or name.startswith("__"):
        return False
    return inspect.ismemberdescriptor(found) or not hasattr(type(found), "__get__")
