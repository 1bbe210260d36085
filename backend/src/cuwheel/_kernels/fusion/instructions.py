"""Tell which objects an instruction of a running function is about.

Python shows no frame's stack. But each instruction has its place in the source, and the variables
that were loaded within that place are those of its expression.
"""

import dis
import functools
import gc
import inspect
from collections import deque
from collections.abc import Sequence
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import NamedTuple

from cuwheel._kernels.fusion.symbolic import StandIn

CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
LOCAL_LOADS = ("LOAD_FAST", "LOAD_DEREF", "STORE_FAST_LOAD_FAST")
CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT")
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
_ENDS_OF_EXPRESSIONS = ("STORE_", "RETURN_VALUE", "POP_TOP")
_NO_HOLDERS = (ModuleType, type, FrameType)


class _Place(NamedTuple):
    """Where an instruction's source starts and ends, each as a line and a column."""

    start: tuple[int, int]
    end: tuple[int, int]


class Listing:
    """The instructions of one function."""

    def __init__(self, code: CodeType) -> None:
        self._instructions: list[dis.Instruction] = []
        self._index_at: dict[int, int] = {}
        for each in dis.get_instructions(code):
            # A frame may stop at the prefix, in place of the instruction that it belongs to.
            self._index_at[each.offset] = len(self._instructions)
            if each.opname != "EXTENDED_ARG":
                self._instructions.append(each)

    def at(self, offset: int) -> dis.Instruction:
        """Return the instruction at an offset, which may also be that of its inline cache."""
        while offset not in self._index_at:
            offset -= 1
        return self._instructions[self._index_at[offset]]

    def is_operand(self, instruction: dis.Instruction) -> bool:
        """Whether its result is used at once, and is not stored, returned or dropped."""
        following = self._instructions[self._index_at[instruction.offset] + 1]
        return not following.opname.startswith(_ENDS_OF_EXPRESSIONS)

    def operands_of(self, outer: dis.Instruction) -> list[dis.Instruction]:
        """Return the earlier instructions of the expression that ``outer`` ends."""
        whole = _place(outer)
        if whole is None:
            return []
        first_line, _ = whole.start
        found = []
        first = self._index_at[outer.offset]
        for index in reversed(range(first)):
            place = _place(self._instructions[index])
            if place is None:
                continue
            end_line, _ = place.end
            if end_line < first_line:
                break
            if whole.start <= place.start and place.end <= whole.end:
                found.append(self._instructions[index])
                first = index
        # Python 3.13 joins two loads in one, which has the place of the first alone. So the
        # expression starts with the second, unless it starts with a load of its own.
        before, opening = self._instructions[first - 1], self._instructions[first]
        if before.opname.startswith(LOCAL_LOADS) and isinstance(before.argval, tuple):
            is_load = opening.opname.startswith((*LOCAL_LOADS, *_GLOBAL_LOADS, *CONSTANT_LOADS))
            place = _place(opening)
            starts_expression = place is not None and place.start == whole.start
            if not (is_load and starts_expression):
                found.append(before._replace(argval=before.argval[1]))
        return found[::-1]

    def outside_calls(self, instructions: Sequence[dis.Instruction]) -> list[dis.Instruction]:
        """Return those that are no part of a call among them."""
        inner: set[int] = set()
        for each in instructions:
            if each.opname in CALLS:
                inner.update(operand.offset for operand in self.operands_of(each))
        return [each for each in instructions if each.offset not in inner]


@functools.lru_cache(maxsize=256)
def _listing(code: CodeType, _identity: int) -> Listing:
    return Listing(code)


def listing_of(code: CodeType) -> Listing:
    """Return a function's listing. Code objects that compare equal may differ in their places."""
    return _listing(code, id(code))


def objects_in(frame: FrameType, instructions: Sequence[dis.Instruction]) -> list[object]:
    """Return the variables and constants that they load, with ``a.b`` as one where it is plain."""
    variables = frame.f_locals
    found: list[object] = []
    follows_load = False
    for each in instructions:
        if each.opname in ATTRIBUTE_LOADS:
            if follows_load:
                found[-1] = _attribute_or_owner(found[-1], each.argval)
            continue
        count = len(found)
        if each.opname.startswith(LOCAL_LOADS):
            names = each.argval if isinstance(each.argval, tuple) else (each.argval,)
            for name in names:
                if name in variables:
                    found.append(variables[name])
        elif each.opname == "LOAD_NAME" and each.argval in variables:  # as in eval() or a class
            found.append(variables[each.argval])
        elif each.opname in _GLOBAL_LOADS:
            found.append(frame.f_globals.get(each.argval, frame.f_builtins.get(each.argval)))
        elif each.opname in CONSTANT_LOADS:
            found.append(each.argval)
        follows_load = len(found) > count
    return found


def holds_stand_in(*objects: object) -> bool:
    """Whether one is a stand-in, or leads to one through items, attributes or closures."""
    pending = deque(objects)  # Breadth first, since a stand-in is nearly always close by.
    seen: dict[int, object] = {}
    while pending:
        each = pending.popleft()
        if issubclass(type(each), StandIn):
            return True
        if id(each) in seen or not gc.is_tracked(each) or issubclass(type(each), _NO_HOLDERS):
            continue
        seen[id(each)] = each
        if type(each) is FunctionType:  # Not its globals, which lead to the whole program.
            pending += (each.__closure__, each.__defaults__, each.__kwdefaults__)
        else:
            pending += gc.get_referents(each)  # It runs no code, and uses no iterator up.
    return False


def _attribute_or_owner(owner: object, name: str) -> object:
    """Return an attribute, or its owner if only running code would give it."""
    if isinstance(owner, StandIn):
        return owner
    attribute = inspect.getattr_static(owner, name, owner)
    if inspect.ismemberdescriptor(attribute):
        return getattr(owner, name, owner)
    return owner if hasattr(type(attribute), "__get__") else attribute


def _place(instruction: dis.Instruction) -> _Place | None:
    """Return its place in the source. Python may have kept only the line."""
    place = instruction.positions
    if place is None or place.lineno is None:
        return None
    start = place.lineno, place.col_offset or 0
    end = place.end_lineno or place.lineno, place.end_col_offset or 0
    return _Place(start, end)
