"""A module that is written against Python's C API, with a ``PyInit_`` function of its own."""

import re

from cuwheel._bindings.binding import Binding, Module
from cuwheel._settings.model import BuildOptions


class CApi(Binding):
    """Takes what includes ``Python.h``, and the headers of no other row."""

    name = "c-api"
    header = re.compile(r"(?:python[\d.]*/)?Python\.h|numpy/")
    precedence = -2

    def options(self, module: Module) -> BuildOptions:
        """Export the ``PyInit_`` function alone."""
        return BuildOptions(cxx_flags=("-fvisibility=hidden",))
