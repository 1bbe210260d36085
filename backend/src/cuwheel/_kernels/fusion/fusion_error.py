"""The error of tracing, of graphs and of their dtypes."""

from cuwheel.errors import CuwheelError


class FusionError(CuwheelError, TypeError):
    """The error for a function or graph that cannot become an elementwise kernel."""
