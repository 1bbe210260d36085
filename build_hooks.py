"""This repository's build backend: cuwheel's hooks, taken from ``backend/``.

The source rule: a file ``_<stem>.pyx`` (Cython), ``_<stem>.cpp`` (pybind11) or ``_<stem>.cu``
(bare kernels) in a package is a module. Its other sources are every ``.cpp`` and ``.cu`` below
``_cpp/<stem>/``; where that holds none, ``_cpp/<stem>.cpp`` and ``_cpp/<stem>.cu``; and otherwise
it has none. ``extension_sources`` lists them.

Other projects need no such file: they set ``build-backend = "cuwheel.backend"``.
"""

from cuwheel.backend import *  # noqa: F403
