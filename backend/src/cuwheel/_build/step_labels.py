"""The words before a step's title, which say for which build it runs."""

import re
from collections.abc import Sequence

from cuwheel._build.build import Build
from cuwheel._toolchain.python import Python
from cuwheel._wheelfile.merged_package import major_name


def step_labels(builds: Sequence[Build]) -> list[str]:
    """Return a label such as ``cp312-aarch64-cu13`` for each plan of these builds, in order.

    It has the major if any build uses CUDA, and the Python and the machine where those differ.
    """
    pythons = {_tag(build.toolchain.python) for build in builds}
    machines = {build.toolchain.machine for build in builds}
    majors = {_major(build) for build in builds}
    names_major = len(majors) > 1 or any(build.record for build in builds)
    labels = []
    for build in builds:
        words = []
        if len(pythons) > 1:
            words.append(_tag(build.toolchain.python))
        if len(machines) > 1:
            words.append(build.toolchain.machine)
        if names_major:
            words.append(_major(build))
        labels += ["-".join(words)] * len(build.plans)
    return labels


def _major(build: Build) -> str:
    toolkit = build.toolchain.toolkit
    return major_name(toolkit.major if toolkit else 0)


def _tag(python: Python) -> str:
    """Return a Python's name as in a wheel's, such as ``cp314t``."""
    tag = re.sub(r"^cpython-", "cp", python.cache_tag)
    return f"{tag}t" if python.is_free_threaded else tag
