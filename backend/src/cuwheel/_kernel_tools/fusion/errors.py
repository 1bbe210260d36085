"""The error of tracing, of graphs and of their dtypes."""

from cuwheel.errors import CuwheelError


class FusionError(CuwheelError, TypeError):
    """A function or graph cannot become an elementwise kernel."""
