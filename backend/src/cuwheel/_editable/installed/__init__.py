"""Rebuilds an editable install of a cuwheel project when it is imported.

Each such install holds a copy of this folder, with a file ``state`` in it. The code uses only the
standard library, since cuwheel need not be installed. It is imported whenever Python starts, so
``finder.py`` and ``state.py`` import next to nothing.
"""
