"""Narrow lists of archs to what serves the GPUs of the person who builds."""

import re
from typing import NamedTuple

from cuwheel._toolchain.archs import JETSON_ARCHS, Archs, gpus_in_word, union_of, words_in
from cuwheel.errors import ProjectError

_EVERY_GPU = ("all", "all-major", "all_major")
# Of three codes with one number, the driver takes the most specific.
_LETTERS = ("", "f", "a")


class Gpus(NamedTuple):
    """Compute capabilities, such as 86 for 8.6."""

    capabilities: tuple[int, ...]
    with_ptx: tuple[int, ...]
    """Those for which PTX is wanted too, so that later GPUs can run the result."""
    origin: str
    """The setting or variable with its value, for messages."""

    def are_served_by(self, archs: Archs) -> bool:
        """Whether any of these GPUs can run code for the archs."""
        return len(self.unserved_by(archs)) < len(self.capabilities)

    def unserved_by(self, archs: Archs) -> list[int]:
        """List those of these GPUs that can run no code for the archs."""
        return [gpu for gpu in self.capabilities if not _best_for(gpu, archs).names]

    def narrowed(self, archs: Archs) -> Archs:
        """Return those of the archs that these GPUs would run; one at least, for nvcc's sake."""
        chosen = []
        for gpu in self.capabilities:
            best = _best_for(gpu, archs)
            chosen.append(best)
            if gpu in self.with_ptx:
                chosen.append(Archs(ptx=tuple(code for code in best.machine if code.isdecimal())))
        if self.are_served_by(archs):
            return union_of(chosen)
        return Archs(archs.machine[:1]) if archs.machine else Archs(ptx=archs.ptx[:1])


def parse_gpus(text: str, name: str) -> Gpus | None:
    """Read a list such as ``8.6 9.0+PTX``, ``Ampere`` or ``native``. None if it means all GPUs."""
    capabilities: set[int] = set()
    with_ptx = set()
    for word in words_in(text):
        if word in _EVERY_GPU:
            return None
        gpus = gpus_in_word(word.removesuffix("+ptx"), name)
        if not gpus:
            raise ProjectError(
                f"{name}: {word!r} is not a GPU",
                "give compute capabilities such as 8.6, names such as Ampere, or native",
            )
        capabilities.update(gpus)
        if word.endswith("+ptx"):
            with_ptx.add(max(gpus))
    return Gpus(tuple(sorted(capabilities)), tuple(sorted(with_ptx)), f"{name}={text}")


def _best_for(gpu: int, archs: Archs) -> Archs:
    """Return the machine code that the driver would take for a GPU, else the PTX, else nothing."""
    machine = [code for code in archs.machine if _runs_machine_code(gpu, code)]
    if machine:
        return Archs(machine=(max(machine, key=_preference),))
    ptx = [code for code in archs.ptx if _compiles_ptx(gpu, code)]
    return Archs(ptx=(max(ptx, key=_preference),)) if ptx else Archs()


def _runs_machine_code(gpu: int, code: str) -> bool:
    number, letter = _split(code)
    if letter == "a" or str(gpu) in JETSON_ARCHS or str(number) in JETSON_ARCHS:
        return number == gpu
    return number // 10 == gpu // 10 and number <= gpu


def _compiles_ptx(gpu: int, code: str) -> bool:
    number, letter = _split(code)
    return _runs_machine_code(gpu, code) if letter else number <= gpu


def _preference(code: str) -> tuple[int, int]:
    number, letter = _split(code)
    return number, _LETTERS.index(letter)


def _split(code: str) -> tuple[int, str]:
    number = re.sub("[af]$", "", code)
    return int(number), code.removeprefix(number)
