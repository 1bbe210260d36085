"""Find the questions to which a stand-in would give another answer than the real argument.

No method of an object can refuse ``is``, ``type()`` or ``isinstance()``, so each instruction of the
traced code is looked at before it runs.
"""

import dataclasses
import dis
import functools
import operator
import sys
import types
import typing
from collections.abc import Sequence
from types import FrameType

from cuwheel._kernels.fusion.fusion_error import FusionError
from cuwheel._kernels.fusion.instructions import (
    ATTRIBUTE_LOADS,
    CALLS,
    CONSTANT_LOADS,
    LOCAL_LOADS,
    holds_stand_in,
    listing_of,
    objects_in,
)
from cuwheel._kernels.fusion.symbolic import StandIn

_ASKING = (type, isinstance, hasattr, getattr, id, dir, vars, operator.is_, operator.is_not)
_MODES_OF_TORCH = ("is_grad_enabled", "is_inference_mode_enabled", "is_autocast_enabled")
_NEVER_ARGUMENTS = (tuple, list, dict, set, str, bytes, types.NoneType, StandIn)
_ARITHMETIC_ERRORS = frozenset(("ZeroDivisionError", "OverflowError", "ArithmeticError"))
_HINT = (
    "one trace serves arrays and numbers of every dtype: write a function for each case and choose "
    "outside it, or choose by value with ops.where"
)


class Questions:
    """Follows one frame, and tells for each instruction what it asks of a stand-in."""

    def __init__(self, frame: FrameType) -> None:
        self._listing = listing_of(frame.f_code)
        self._catches_arithmetic = not _ARITHMETIC_ERRORS.isdisjoint(frame.f_code.co_names)
        self._sources_by_line: dict[int, dict[int, dis.Instruction]] = {}
        """The loads and calls that have run, by line and offset. The latest line comes last."""
        self._gave_stand_in: set[int] = set()
        """The offsets of the calls whose last result may have been a stand-in."""

    def refusal(self, frame: FrameType) -> FusionError | None:
        """Return the error for the instruction that is about to run, if it cannot be traced."""
        instruction = self._listing.at(frame.f_lasti)
        self._gave_stand_in.discard(instruction.offset)
        if instruction.opname.startswith(LOCAL_LOADS):
            self._note_source(frame, instruction)
            return None
        question = self._question(frame, instruction)
        if question is not None:
            return FusionError(f"a fused function cannot {question} ({place_of(frame)})", _HINT)
        # Look before the call runs: after args.pop(), no variable leads to the stand-in.
        is_inner_call = instruction.opname in CALLS and self._listing.is_operand(instruction)
        if is_inner_call and self._has_stand_in(frame, self._listing.operands_of(instruction)):
            self.note_stand_in_result(frame)
        return None

    def note_stand_in_result(self, frame: FrameType) -> None:
        """Note that the instruction at which the frame stands may give a stand-in."""
        instruction = self._listing.at(frame.f_lasti)
        self._gave_stand_in.add(instruction.offset)
        self._note_source(frame, instruction)

    def is_caused_by_stand_in(self, frame: FrameType, error: BaseException) -> bool:
        """Whether the real arguments might not have raised the error that the frame now sees."""
        instruction = self._listing.at(frame.f_lasti)
        if instruction.opname in ("RAISE_VARARGS", "RERAISE", "IMPORT_FROM"):
            return False
        if isinstance(error, FusionError) and instruction.opname not in ATTRIBUTE_LOADS:
            return True
        if not isinstance(error, TypeError | AttributeError | ValueError | RuntimeError):
            return False
        return self._has_stand_in(frame, self._listing.operands_of(instruction))

    def _note_source(self, frame: FrameType, instruction: dis.Instruction) -> None:
        sources = self._sources_by_line.pop(frame.f_lineno, {})
        sources[instruction.offset] = instruction
        self._sources_by_line[frame.f_lineno] = sources

    def _question(self, frame: FrameType, instruction: dis.Instruction) -> str | None:
        name = instruction.opname
        if name in CALLS:
            return self._question_of_call(frame, instruction)
        if name == "IS_OP":
            return self._question_of_identity(frame, instruction)
        if name == "MATCH_CLASS":
            return "match an argument's type" if self._matches_stand_in(frame) else None
        if name in ATTRIBUTE_LOADS and instruction.argval == "__class__":
            question = "test an argument's type"
        elif name == "BINARY_OP" and self._catches_arithmetic:
            question = "catch an arithmetic error, since a kernel raises none"
        else:
            return None
        operands = self._listing.operands_of(instruction)
        return question if self._has_stand_in(frame, operands) else None

    def _question_of_call(self, frame: FrameType, call: dis.Instruction) -> str | None:
        operands = self._listing.operands_of(call)
        # Not only the function that is called: map(type, arguments) asks too.
        for each in _with_items(objects_in(frame, self._listing.outside_calls(operands))):
            if _is_mode_of_torch(each):
                return f"branch on torch.{getattr(each, '__name__', '')}()"
            if not _is_asking(each):
                continue
            if each is getattr and call.arg == 2:  # With no default, it is a plain x.name.
                continue
            if each is isinstance and self._has_only_harmless_classes(frame, operands):
                continue
            if self._has_stand_in(frame, operands):
                return f"test an argument with {getattr(each, '__name__', 'partial')}()"
        return None

    def _has_only_harmless_classes(
        self, frame: FrameType, operands: Sequence[dis.Instruction]
    ) -> bool:
        """Whether an ``isinstance`` asks only for classes such as tuple, which no argument has."""
        classes = []
        for each in objects_in(frame, operands):
            if each is not isinstance and not holds_stand_in(each):
                classes.append(each)
        return bool(classes) and _fits_no_argument(tuple(classes))

    def _question_of_identity(self, frame: FrameType, test: dis.Instruction) -> str | None:
        operands = self._listing.operands_of(test)
        objects = objects_in(frame, operands)
        if len(operands) == 2 and objects and objects[0] is None:  # as in `None is x`
            return None
        if objects and operands[-1].opname.startswith("LOAD_"):
            is_none = objects[-1] is None and operands[-1].opname in CONSTANT_LOADS
            if is_none or type(objects[-1]) is object:  # No argument is None or a sentinel.
                return None
        is_pattern = len(objects) == 1 and isinstance(objects[0], bool)  # as in `case True:`
        if self._has_stand_in(frame, operands) or (is_pattern and self._matches_stand_in(frame)):
            return "test an argument or its dtype with `is`"
        return None

    def _matches_stand_in(self, frame: FrameType) -> bool:
        """Whether a ``case`` may test a stand-in. Its subject was loaded on an earlier line."""
        for line, sources in reversed(self._sources_by_line.items()):
            if line < frame.f_lineno:
                return self._has_stand_in(frame, list(sources.values()))
        return False

    def _has_stand_in(self, frame: FrameType, instructions: Sequence[dis.Instruction]) -> bool:
        for each in instructions:
            if each.offset in self._gave_stand_in:
                return True
        objects = objects_in(frame, instructions)
        if any(each is locals for each in objects):
            objects += frame.f_locals.values()
        return holds_stand_in(*objects)


def place_of(frame: FrameType) -> str:
    """Return the function and the line that a frame is at, for a message."""
    return f"in {frame.f_code.co_name}, {frame.f_code.co_filename}:{frame.f_lineno}"


def _with_items(objects: list[object]) -> list[object]:
    """Return the objects, and what the tables among them hold, as for ``tests[name](x)``."""
    found = list(objects)
    for each in objects:
        if type(each) is dict:
            found += each.values()
        elif type(each) is list or type(each) is tuple:
            found += each
    return found


def _is_asking(function: object) -> bool:
    """Whether it is a built-in such as ``isinstance``, whose call no hook would see."""
    if isinstance(function, functools.partial):
        function = function.func
    return any(function is asking for asking in _ASKING)


def _is_mode_of_torch(given: object) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(given, types.BuiltinFunctionType):
        return False
    return any(given is getattr(torch, name, None) for name in _MODES_OF_TORCH)


def _fits_no_argument(kinds: object) -> bool:
    """Whether ``isinstance`` with these classes says the same of a stand-in as of any argument."""
    if isinstance(kinds, types.UnionType):
        kinds = typing.get_args(kinds)
    if isinstance(kinds, tuple):
        return all(_fits_no_argument(each) for each in kinds)
    if not isinstance(kinds, type):
        return False
    return issubclass(kinds, _NEVER_ARGUMENTS) or dataclasses.is_dataclass(kinds)
