from collections.abc import Callable
from typing import Any, Self

class Image:
    def __new__(cls, code: bytes, archs: str, /) -> Self: ...

class Kernel:
    def __new__(
        cls, image: Image, symbol: bytes, name: str, layout: object, syncs_grid: bool = False, /
    ) -> Self: ...

def configure(kernel: Kernel, configuration: object, /) -> Callable[..., None]: ...
def configure_in_operator(kernel: Kernel, configuration: object, /) -> Callable[..., None]: ...
def copy_variable(variable: Kernel, name: str, device: int, value: Any = ..., /) -> bytearray: ...
def set_helpers(
    reader_for: Callable[[type], object],
    stream_handle: Callable[[Any], int],
    dtype_name: Callable[[int], str],
    /,
) -> None: ...
