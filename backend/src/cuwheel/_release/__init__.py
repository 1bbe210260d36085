"""Make every Linux wheel of a project, ready for PyPI, on this one machine."""
