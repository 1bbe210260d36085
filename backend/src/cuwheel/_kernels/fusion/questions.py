"""Find the questions to which a stand-in would give another answer than the real argument.

No method of an object can refuse ``is``, ``type()`` or ``isinstance()``, so each instruction of the
traced code is looked at before it runs.
"""

import dataclasses
import dis
import operator
import sys
import types
import typing
from collections.abc import Sequence
from types import FrameType

from cuwheel._kernels.fusion.errors import FusionError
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
        self._loads_by_line: dict[int, dict[int, dis.Instruction]] = {}

    def refusal(self, frame: FrameType) -> FusionError | None:
        """Return the error for the instruction that is about to run, if it cannot be traced."""
        instruction = self._listing.at(frame.f_lasti)
        if instruction.opname.startswith(LOCAL_LOADS):
            loads = self._loads_by_line.pop(frame.f_lineno, {})  # The latest line comes last.
            self._loads_by_line[frame.f_lineno] = loads | {instruction.offset: instruction}
            return None
        question = self._question(frame, instruction)
        if question is None:
            return None
        return FusionError(f"a fused function cannot {question} ({place_of(frame)})", _HINT)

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
        for each in objects_in(frame, self._listing.outside_calls(operands)):
            if _is_mode_of_torch(each):
                return f"branch on torch.{getattr(each, '__name__', '')}()"
            if not any(each is asking for asking in _ASKING):
                continue
            if each is getattr and call.arg == 2:  # With no default, it raises.
                continue
            objects = objects_in(frame, operands)
            given = [one for one in objects if one is not each and not holds_stand_in(one)]
            if each is isinstance and given and all(map(_fits_no_argument, given)):
                continue
            if any(map(holds_stand_in, objects)):
                return f"test an argument with {getattr(each, '__name__', '')}()"
        return None

    def _question_of_identity(self, frame: FrameType, test: dis.Instruction) -> str | None:
        operands = self._listing.operands_of(test)
        objects = objects_in(frame, operands)
        if len(operands) == 2 and objects and objects[0] is None:
            return None
        if objects and operands[-1].opname.startswith("LOAD_"):
            is_none = objects[-1] is None and operands[-1].opname in CONSTANT_LOADS
            if is_none or type(objects[-1]) is object:  # No argument is None or a sentinel.
                return None
        is_pattern = len(objects) == 1 and isinstance(objects[0], bool)
        if any(map(holds_stand_in, objects)) or (is_pattern and self._matches_stand_in(frame)):
            return "test an argument or its dtype with `is`"
        return None

    def _matches_stand_in(self, frame: FrameType) -> bool:
        """Whether a ``case`` may test a stand-in. Its subject was loaded on an earlier line."""
        for line, loads in reversed(self._loads_by_line.items()):
            if line < frame.f_lineno:
                return self._has_stand_in(frame, list(loads.values()))
        return False

    def _has_stand_in(self, frame: FrameType, instructions: Sequence[dis.Instruction]) -> bool:
        return any(map(holds_stand_in, objects_in(frame, instructions)))


def place_of(frame: FrameType) -> str:
    """Return the function and the line that a frame is at, for a message."""
    return f"in {frame.f_code.co_name}, {frame.f_code.co_filename}:{frame.f_lineno}"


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
        return all(map(_fits_no_argument, kinds))
    if not isinstance(kinds, type):
        return False
    return issubclass(kinds, _NEVER_ARGUMENTS) or dataclasses.is_dataclass(kinds)
