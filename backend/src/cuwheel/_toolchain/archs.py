"""GPU archs, in every spelling that people bring from nvcc, CMake and PyTorch."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from cuwheel._console.messages import say
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel.errors import ProjectError

_ARCH = re.compile(r"(sm_?|compute_)?(\d{1,2})\.?(\d)([af]?)(-real|-virtual|\+ptx)?")
JETSON_ARCHS = ("53", "62", "72", "87", "101", "110")
"""A Jetson runs only its own machine code, and not that of an earlier minor."""

_ONLY_ON_CUDA_12 = ("50", "52", "53", "60", "61", "62", "70", "72", "101")
_ONLY_ON_CUDA_13 = ("88", "107", "110")
# PyTorch's names. Each also means PTX of its newest arch, unless it is a Tegra's or a Tesla's.
_NAMED = {
    "kepler": ("35",),
    "kepler+tesla": ("37",),
    "maxwell": ("50", "52"),
    "maxwell+tegra": ("53",),
    "pascal": ("60", "61"),
    "volta": ("70",),
    "volta+tegra": ("72",),
    "turing": ("75",),
    "ampere": ("80", "86"),
    "ampere+tegra": ("87",),
    "ada": ("89",),
    "hopper": ("90",),
    "blackwell": ("100", "103", "120", "121"),
    "blackwell+tegra": ("110", "101"),  # One GPU, which CUDA 13 renumbered.
}


class Archs(NamedTuple):
    """The GPU archs to build machine code and PTX for: codes such as ``90a``, ascending."""

    machine: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """Their names for nvcc, such as ``sm_90a`` and ``compute_120``."""
        machine = [f"sm_{code}" for code in self.machine]
        ptx = [f"compute_{code}" for code in self.ptx]
        return (*machine, *ptx)

    @property
    def newest(self) -> str:
        """The code of the newest arch."""
        return max((*self.machine, *self.ptx), key=_oldest_first)

    @property
    def flags(self) -> list[str]:
        """nvcc's flags for them."""
        flags = []
        for name in self.names:
            code = name.partition("_")[2]
            flags.append(f"-gencode=arch=compute_{code},code={name}")
        return flags


def union_of(several: Iterable[Archs]) -> Archs:
    """Return every arch that is in any of them."""
    machine: set[str] = set()
    ptx: set[str] = set()
    for archs in several:
        machine.update(archs.machine)
        ptx.update(archs.ptx)
    return Archs(tuple(sorted(machine, key=_oldest_first)), tuple(sorted(ptx, key=_oldest_first)))


def archs_named(names: Iterable[str]) -> Archs:
    """Return the archs of names such as ``sm_90a`` and ``compute_120``."""
    several = []
    for name in names:
        kind, _, code = name.partition("_")
        several.append(Archs(machine=(code,)) if kind == "sm" else Archs(ptx=(code,)))
    return union_of(several)


def choose_archs(setting: str | None, toolkit: Toolkit, *, for_torch: bool = True) -> Archs:
    """Return the archs of the setting, else of CMake's or PyTorch's variable, else the default.

    Containers set PyTorch's variable for the whole machine, so it counts only ``for_torch``.
    """
    if setting is not None:
        return parse_archs(setting, toolkit, "archs")
    for variable in ("CUDAARCHS", "TORCH_CUDA_ARCH_LIST"):
        text = os.environ.get(variable, "").strip()
        if not text:
            continue
        if variable == "CUDAARCHS" or for_torch:
            say(f"cuwheel: the archs come from {variable}={text}")
            return parse_archs(text, toolkit, variable)
        say(f"cuwheel: {variable} is ignored, since the project does not use PyTorch")
    return parse_archs("all-major", toolkit, "archs")


def parse_archs(text: str, toolkit: Toolkit, origin: str) -> Archs:
    """Read a list of archs. ``origin`` names its setting or variable in errors."""
    archs = union_of(_parse_word(word, toolkit, origin) for word in words_in(text))
    for code in sorted(archs.machine):
        if code.endswith("f") and code[:-1] in archs.machine:
            raise ProjectError(
                f"{origin}: nvcc cannot put both {code[:-1]} and {code} into one binary",
                f"keep {code}, which runs wherever {code[:-1]} does",
            )
    if not toolkit.excludes_jetson:
        return archs
    machine = tuple(code for code in archs.machine if code.rstrip("af") not in JETSON_ARCHS)
    if not machine and not archs.ptx:
        raise ProjectError(
            f"{origin}: {text} is for Jetson, which cannot run the code of CUDA "
            f"{toolkit.release} for Arm servers",
            "use CUDA 13 alone, or build on the Jetson with JetPack's toolkit",
        )
    return Archs(machine, archs.ptx)


def words_in(text: str) -> list[str]:
    """Split a list of archs or of GPUs into words in lower case, one at least."""
    tight = re.sub(r"\s*\+\s*", "+", text.lower())  # "9.0 + PTX" is one word.
    return re.findall(r"""[^\s,;"']+""", tight) or [text]


def gpus_in_word(word: str, origin: str) -> list[int]:
    """Return the compute capabilities that a word names, whether or not a toolkit knows them."""
    if word == "native":
        return [int(code) for code in _native(origin)]
    if word in _NAMED:
        return [int(code) for code in _NAMED[word]]
    found = _ARCH.fullmatch(word)
    if not found:
        return []
    _, major, minor, _, _ = found.groups()
    return [int(major + minor)]


def _parse_word(word: str, toolkit: Toolkit, origin: str) -> Archs:
    """Read one word of a list, such as ``all``, ``ampere`` or ``9.0+ptx``."""
    if word in ("all", "all-major", "all_major"):
        codes = _every_gpu(toolkit) if word == "all" else _every_family(toolkit)
        newest_family = _every_family(toolkit)[-1]
        return Archs(tuple(codes), (newest_family,))
    if word == "native":
        return Archs(tuple(_checked(code, word, toolkit, origin) for code in _native(origin)))
    name = word.removesuffix("+ptx")
    if name in _NAMED:
        codes = _of_family(name, toolkit, origin)
        if word.endswith("+ptx") or "+" not in name:
            return Archs(tuple(codes), (codes[-1],))
        return Archs(tuple(codes))
    found = _ARCH.fullmatch(word)
    if not found:
        if word.startswith("lto"):
            hint = "for link-time optimisation, add -dlto to `nvcc-flags`"
        else:
            hint = _hint_of_valid_archs(toolkit)
        raise ProjectError(f"{origin}: {word!r} is not a GPU arch", hint)
    prefix, major, minor, letter, suffix = found.groups()
    code = _checked(major + minor + letter, word, toolkit, origin)
    if prefix == "compute_" or suffix == "-virtual":
        return Archs(ptx=(code,))
    # CUDAARCHS is CMake's variable, and to CMake a bare number means machine code and PTX.
    if suffix == "+ptx" or (origin == "CUDAARCHS" and not prefix and not suffix):
        return Archs(machine=(code,), ptx=(code,))
    return Archs(machine=(code,))


def _oldest_first(code: str) -> tuple[int, str]:
    return int(code.rstrip("af")), code


def _every_gpu(toolkit: Toolkit) -> list[str]:
    return [code for code in toolkit.gpu_codes if code.isdecimal()]


def _every_family(toolkit: Toolkit) -> list[str]:
    # Machine code runs on the later minors of its major, so the lowest of each covers them all.
    lowest: dict[str, str] = {}
    for code in _every_gpu(toolkit):
        lowest.setdefault(code[:-1], code)
    return list(lowest.values())


def _of_family(name: str, toolkit: Toolkit, origin: str) -> list[str]:
    """Return those of a family's archs that the toolkit has, which must be one at least."""
    codes = [code for code in _NAMED[name] if code in toolkit.gpu_codes]
    if not codes:
        raise _unsupported(_NAMED[name][0], name, toolkit, origin)
    return codes


def _native(origin: str) -> list[str]:
    from cuwheel._toolchain.driver import gpu_capabilities  # ctypes is slow to import.

    capabilities = gpu_capabilities()
    if capabilities:
        return [str(capability) for capability in capabilities]
    raise ProjectError(
        f"{origin}: `native` needs a GPU, and this machine shows none",
        "name them, such as 80,90, or leave it unset to cover every GPU",
    )


def _hint_of_valid_archs(toolkit: Toolkit) -> str:
    """Say which archs the toolkit takes."""
    codes = ", ".join(toolkit.gpu_codes)
    return f"CUDA {toolkit.release} takes {codes}, names such as Ampere, all, all-major or native"


def _checked(code: str, word: str, toolkit: Toolkit, origin: str) -> str:
    """Return the code if the toolkit can build for it."""
    if code not in toolkit.gpu_codes:
        raise _unsupported(code, word, toolkit, origin)
    return code


def _unsupported(code: str, word: str, toolkit: Toolkit, origin: str) -> ProjectError:
    """Return the error for an arch that the toolkit lacks, and that the user wrote as ``word``."""
    hint = _hint_of_valid_archs(toolkit)
    if toolkit.major > 12 and code.rstrip("af") in _ONLY_ON_CUDA_12:
        hint += "; set archs that only CUDA 12 has under [tool.cuwheel.cu12]"
    elif toolkit.major == 12 and code.rstrip("af") in _ONLY_ON_CUDA_13:
        hint += "; set archs that only CUDA 13 has under [tool.cuwheel.cu13]"
    spelled = word if code in word.replace(".", "") else f"{word} ({code})"
    return ProjectError(f"{origin}: CUDA {toolkit.release} cannot build for {spelled}", hint)
