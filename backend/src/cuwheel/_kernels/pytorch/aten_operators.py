"""ATen's operators, and the names of the folders that hold their implementations."""

import difflib
import re
from typing import Any, NamedTuple

from cuwheel._kernels.pytorch.imported_torch import import_torch
from cuwheel._kernels.runtime import _torch_private as private
from cuwheel.errors import ProjectError


class AtenOperator(NamedTuple):
    """One overload of an ATen operator."""

    base: str
    overload: str  # empty for the default one

    def __str__(self) -> str:
        return f"aten::{self.name}"

    @property
    def name(self) -> str:
        """Its name in the dispatcher, without the namespace: ``add.Tensor``."""
        return f"{self.base}.{self.overload}" if self.overload else self.base

    @property
    def folder(self) -> str:
        """The name of its folder of implementations: ``add__Tensor``."""
        return f"{self.base}__{self.overload or 'default'}"

    @property
    def schema(self) -> Any:
        """PyTorch's ``FunctionSchema`` for it."""
        import_torch()
        return private.schema_of(f"aten::{self.base}", self.overload)


def find_operator(text: str) -> AtenOperator:
    """Return the operator that a name stands for, or raise with near matches.

    ``text`` is ``add.Tensor``, perhaps after ``aten::``, or a folder's name: ``add__Tensor``.
    """
    name = re.sub(r"^(?:(?:torch\.ops\.)?aten(?:::|\.)|torch\.)", "", text.strip())
    import_torch()
    registered = private.operator_names()
    known = {each.removeprefix("aten::") for each in registered if each.startswith("aten::")}
    # Try each `__` as the separator, since names have underscores too: add___Tensor is add_.Tensor.
    base, _, overload = name.partition(".")
    splits = [(base, overload)]
    for separator in re.finditer("(?=__)", name):
        splits.append((name[: separator.start()], name[separator.start() + 2 :]))
    for base, overload in splits:
        operator = AtenOperator(base, "" if overload == "default" else overload)
        if operator.name in known:
            return operator
    stems = {base for base, _ in splits}
    near = sorted(each for each in known if each.partition(".")[0] in stems)
    if not near:
        near = difflib.get_close_matches(name.replace("__", ".").lower(), known)
    hint = f"did you mean {' or '.join(near)}?" if near else "name one such as add.Tensor"
    raise ProjectError(f"{text!r} is not an ATen operator", hint)
