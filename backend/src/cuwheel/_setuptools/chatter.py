"""Keep setuptools' routine lines out of the output, unless the user asks for them."""

import logging
import re

from setuptools import Distribution

from cuwheel._console.messages import is_verbose

# setuptools logs these as warnings, though nothing is amiss.
_HARMLESS = re.compile(r"byte-compiling is disabled|no previously-included (files|directories)")


def set_level_of_chatter(distribution: Distribution) -> None:
    """Leave out the line for each package and copied file, which would bury the compilers'."""
    root = logging.getLogger()
    if is_verbose():
        root.removeFilter(_is_news)
        return
    root.setLevel(logging.WARNING)
    root.addFilter(_is_news)
    distribution.verbose = False


def _is_news(record: logging.LogRecord) -> bool:
    return not _HARMLESS.search(record.getMessage())
