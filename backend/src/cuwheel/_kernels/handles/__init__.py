"""Kernel modules: a ``.cu`` file becomes a Python module with a typed handle for each kernel."""
