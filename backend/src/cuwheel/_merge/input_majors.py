"""Find a wheel's CUDA major, and take suffixes such as ``cu12`` out of names and versions."""

import re
import shlex

from packaging.utils import canonicalize_name
from packaging.version import Version

from cuwheel._wheelfile.wheel import Wheel
from cuwheel.errors import WheelError

# cu12, cu128, cuda12x and cuda12.8; also inside a longer label, as in cu12torch2.9.
_CUDA_SUFFIX = r"cu(?:da)?([1-9][0-9])(?:[0-9]|x(?![a-z])|\.[0-9](?![0-9a-z]))?(?![0-9])"
_IN_LABEL = re.compile(rf"(?<![a-z]){_CUDA_SUFFIX}")
_IN_NAME = re.compile(rf"[-_.]{_CUDA_SUFFIX}(?![a-z])", re.IGNORECASE)
_IN_FILE_NAME = re.compile(rf"[-_.]{_CUDA_SUFFIX}(?=\.whl$)", re.IGNORECASE)


def find_major(wheel: Wheel, stated: int | None) -> int:
    """Return the wheel's CUDA major, on which `stated` and all other evidence must agree."""
    evidence = []
    if stated:
        evidence.append((stated, "the command line"))
    for build in wheel.recorded_builds():
        evidence.append((build.major, "its build record"))
    local_label = wheel.path.name.lower().partition("+")[2].partition("-")[0]
    for pattern, text, source in (
        (_IN_NAME, f"-{wheel.path.name}", "its file name"),
        (_IN_NAME, wheel.name, f"its name, {wheel.name},"),
        (_IN_LABEL, wheel.version.local or "", f"its version, {wheel.version},"),
        (_IN_LABEL, local_label, "the version in its file name"),
    ):
        for digits in pattern.findall(text):
            evidence.append((int(digits), source))
    if not evidence:
        raise WheelError(
            f"{wheel.path}: nothing says which CUDA major it was built for",
            f"put the major before the path, as in {shlex.quote(f'12={wheel.path}')}",
        )
    if len({major for major, _ in evidence}) > 1:
        claims = "; ".join(f"{source} says CUDA {major}" for major, source in evidence)
        # Suggest what the wheel itself says, not what the command line does.
        of_wheel = evidence[1:] if stated else evidence
        major, _ = of_wheel[0]
        raise WheelError(
            f"{wheel.path}: the evidence of its major disagrees: {claims}",
            f"if it is the CUDA {major} build, write {shlex.quote(f'{major}={wheel.path}')} and "
            "take any other major out of its file name; if not, build it again",
        )
    major, _ = evidence[0]
    return major


def major_variable(name: str) -> str:
    """Return the variable by which a distribution's users choose its build."""
    return f"{folder_spelling(name).upper()}_CUDA_MAJOR"


def folder_spelling(name: str) -> str:
    """Return a distribution's name as its ``.dist-info`` folder spells it."""
    return canonicalize_name(name).replace("-", "_")


def name_without_cuda(name: str) -> str:
    """Return ``cupy`` for ``cupy-cuda12x``."""
    return _IN_NAME.sub("", name)


def file_name_without_cuda(file_name: str) -> str:
    """Return ``NAME.whl`` for a wheel that was renamed to ``NAME.cu12.whl``."""
    return _IN_FILE_NAME.sub("", file_name)


def version_without_cuda(version: Version) -> Version:
    """Return ``1.0`` for ``1.0+cu12``, and ``1.0+torch2.9`` for ``1.0+cu12torch2.9``."""
    parts = _IN_LABEL.sub("", version.local or "").split(".")
    label = ".".join(part for part in parts if part)
    return Version(f"{version.public}+{label}" if label else version.public)
