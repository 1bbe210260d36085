"""What planning one module yields."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cuwheel._core.engine.step import Step


class ModulePlan(NamedTuple):
    steps: Sequence[Step]
    files: Mapping[str, str]
    """Each path in the wheel, such as ``pkg/_x.abi3.so``, and the step output that goes there."""
    shared_libraries: Sequence[str] = ()
    """NVIDIA's libraries that it loads at import."""
