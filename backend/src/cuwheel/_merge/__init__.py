"""Read, merge and check wheels. Needs the standard library and ``packaging`` only.

Start at ``merge.py``. In this package a *major* is a CUDA major version, a *build* is the content
of one input wheel, and the *selector* is the ``__init__.py`` that picks a build at import.
"""
