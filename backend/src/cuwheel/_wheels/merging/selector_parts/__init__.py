"""The code of a selector. ``selector.py`` joins these files, and wraps them in one function.

It runs at every import of somebody else's package, on Python 3.9 or newer. So it loads as few
modules as it can, and its annotations use built-in types only. Start at ``activation.py``.
"""
