"""The errors that cuwheel raises. Each says what failed, where, and what to do."""

__all__ = ["CompileError", "CuwheelError", "ProjectError", "ToolchainError", "WheelError"]


class CuwheelError(Exception):
    """A fault that the user can put right; ``hint`` says how."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class ProjectError(CuwheelError):
    """The settings or the source tree are wrong."""


class ToolchainError(CuwheelError):
    """A compiler or toolkit is missing, or does not fit the build."""


class CompileError(CuwheelError):
    """A compiler or the linker refused the code. The message holds its output."""


class WheelError(CuwheelError):
    """A wheel is damaged, or cannot be merged with the others."""
