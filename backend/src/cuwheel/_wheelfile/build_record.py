"""``<dist-info>/cuwheel.json``: what a wheel was built for.

Wheels outlive the release that built them, so every later release must read format 1.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from cuwheel.errors import WheelError

FILE_NAME = "cuwheel.json"
_FORMAT = 1


class CudaBuild(NamedTuple):
    """One build against one toolkit. A plain wheel has at most one, a merged wheel one a major."""

    cuda: str
    """The toolkit's version, such as ``12.9``; the major alone where no more is known."""
    archs: tuple[str, ...] = ()
    """``sm_90a`` for machine code and ``compute_120`` for PTX."""
    shared_libraries: tuple[str, ...] = ()
    """NVIDIA's libraries that the binaries load at import, such as ``cudart`` or ``cublas``."""

    @property
    def major(self) -> int:
        """The CUDA major version, such as 12."""
        return int(self.cuda.partition(".")[0])


def dump(builds: Sequence[CudaBuild]) -> bytes:
    """Return the content of the build record for these builds."""
    record = {"format": _FORMAT, "builds": [build._asdict() for build in builds]}
    return json.dumps(record, indent=2).encode() + b"\n"


def parse(data: bytes, origin: str) -> list[CudaBuild]:
    """Return the builds in a build record, oldest first. Errors name the wheel as `origin`."""
    try:
        record = json.loads(data)
        if record["format"] != _FORMAT:
            raise WheelError(
                f"{origin}: {FILE_NAME} has format {record['format']}, and this cuwheel reads "
                f"format {_FORMAT}",
                "upgrade cuwheel",
            )
        builds = []
        for build in record["builds"]:
            archs = tuple(build["archs"])
            builds.append(CudaBuild(build["cuda"], archs, tuple(build["shared_libraries"])))
        return sorted(builds, key=lambda build: build.major)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise WheelError(f"{origin}: {FILE_NAME} is damaged ({error})", "build it again") from None
