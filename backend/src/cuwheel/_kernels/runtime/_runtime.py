"""What a generated kernel module is written in: kernel handles and the layouts of parameters."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    NamedTuple,
    ParamSpec,
    Protocol,
    SupportsIndex,
    TypeAlias,
)

from . import _arrays, _launcher
from ._launcher import configure
from ._torch_hooks import is_compiling, new_key

if TYPE_CHECKING:
    import inspect

    _Extents: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

_launcher.set_helpers(_arrays.reader_for, _arrays.stream_handle, _arrays.dtype_name)

_P = ParamSpec("_P")


class _NumpyNumber(Protocol):
    """A NumPy scalar, for type checkers."""

    def __float__(self) -> float: ...
    def is_integer(self) -> bool: ...


Float: TypeAlias = float | _NumpyNumber
Int: TypeAlias = SupportsIndex


class _ExportsDLPack(Protocol):
    """An array that speaks DLPack."""

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


class _HasArrayInterface(Protocol):
    """An array that has the CUDA array interface."""

    @property
    def __cuda_array_interface__(self) -> Any: ...


Array: TypeAlias = _ExportsDLPack | _HasArrayInterface | None
"""An array on a GPU, or None for a null pointer."""

Bytes: TypeAlias = bytes | bytearray | memoryview
Items = Sequence


class Layout(NamedTuple):
    """How a Python value becomes the bytes of a C++ one."""

    # i, u: integers; b: bool; f: IEEE float; h: bfloat16; p: pointer; s: struct; a: array; r: bytes
    kind: str
    size: int
    expected: str  # for error messages
    members: tuple[Member, ...] = ()
    dtypes: tuple[int, ...] = ()  # that a pointer takes; none means any
    alignment: int = 1  # of what a pointer points at
    writable: bool = False  # The pointer is not const.
    written: bool = False  # It is not const, and the PTX does not show that it is only read.


class Member(NamedTuple):
    """A struct's field, an array's item or a kernel's parameter."""

    name: str
    offset: int
    layout: Layout
    first_bit: int = 0
    bit_count: int = 0


def scalar(dtype: str) -> Layout:
    """Return the layout of a number or a bool."""
    kind = "h" if dtype == "bfloat16" else dtype[0]
    return Layout(kind, (_arrays.DTYPES[dtype] & 0xFF) // 8, dtype)


def pointer(*dtypes: str, const: bool = False, alignment: int = 1) -> Layout:
    """Return the layout of a pointer that takes arrays of these dtypes, or of any if none."""
    codes = tuple(_arrays.DTYPES[dtype] for dtype in dtypes)
    expected = " or ".join(dtypes)
    return Layout(
        "p", 8, expected, dtypes=codes, alignment=alignment, writable=not const, written=not const
    )


def struct(size: int, *members: Member) -> Layout:
    """Return the layout of a struct, which is given as a tuple or as bytes."""
    names = ", ".join(member.name for member in members)
    return Layout("s", size, f"a tuple ({names}) or {size} bytes", members)


def array(item: Layout, length: int) -> Layout:
    """Return the layout of a C array, which is given as a sequence."""
    return Layout("a", item.size * length, f"a sequence of {length}", (Member("", 0, item),))


def raw(size: int) -> Layout:
    """Return the layout of a type that can only be given as bytes."""
    return Layout("r", size, f"{size} bytes")


def _with_reads(layout: Layout, offset: int, only_read: Collection[int]) -> Layout:
    """Return the layout with ``written`` turned off for the pointers that ``only_read`` lists.

    Its offsets count from the start of the parameter, in which this layout lies at ``offset``.
    """
    if layout.kind == "p":
        return layout._replace(written=False) if offset in only_read else layout
    if layout.kind == "a":  # One layout serves all items, so they must agree.
        item = layout.members[0]
        starts = range(offset, offset + layout.size, item.layout.size)
        first, *others = {_with_reads(item.layout, start, only_read) for start in starts}
        if others:
            return layout
        return layout._replace(members=(item._replace(layout=first),))
    members = []
    for member in layout.members:
        marked = _with_reads(member.layout, offset + member.offset, only_read)
        members.append(member._replace(layout=marked))
    return layout._replace(members=tuple(members))


class Kernel(_launcher.Kernel, Generic[_P]):
    """A ``__global__`` function. Launch it as ``kernel[grid, block](arguments)``."""

    __name__: str
    __wrapped__: Callable[_P, None]
    symbol: str
    parameter_names: tuple[str, ...]
    layout: Layout
    reaches_elsewhere: bool
    key: str

    if TYPE_CHECKING:

        def __getitem__(
            self,
            configuration: tuple[_Extents, _Extents]
            | tuple[_Extents, _Extents, object]
            | tuple[_Extents, _Extents, object, SupportsIndex],
        ) -> Callable[_P, None]: ...

    else:

        def __getitem__(self, configuration):
            if is_compiling():
                from . import _torch_kernels

                return _torch_kernels.configured(self, configuration)
            return configure(self, configuration)

        # inspect.signature wants a callable. Type checkers should go on rejecting this call.
        def __call__(self, *args, **kwargs):
            raise TypeError(f"a kernel needs a grid and a block: {self.__name__}[grid, block](...)")

    def torch_operator(self, *arguments: Any) -> Any:
        """Return the ``torch.library`` operator that launches it with arguments like these.

        It takes their tensors and numbers, then the grid, the block, shared bytes and a stream.
        """
        from . import _torch_kernels

        return _torch_kernels.operator_for(self, arguments)

    def _launch_watched(self, configuration: Sequence[Any], arguments: Sequence[Any]) -> None:
        """Launch it through PyTorch's dispatcher. The launcher asks for that."""
        from . import _torch_kernels

        _torch_kernels.launch(self, configuration, arguments)

    @property
    def __signature__(self) -> inspect.Signature:
        import inspect

        parameters = inspect.signature(self.__wrapped__).parameters.values()
        return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])

    def __reduce__(self) -> str:
        """Copy and pickle by name, as a function does."""
        return self.__name__

    def __repr__(self) -> str:
        return f"<kernel {self.__name__}{self.__signature__}>"


class Image:
    """The GPU code of one compilation. It is read now, and given to the driver when first run."""

    def __init__(self, module_file: str, name: str, archs: str) -> None:
        self.code = _launcher.Image(read(module_file, name), archs)

    def kernel(
        self,
        symbol: str,
        *layouts: Layout,
        only_read: Collection[tuple[int, int]] = (),
        reaches_elsewhere: bool = False,
        syncs_grid: bool = False,
    ) -> Callable[[Callable[_P, None]], Kernel[_P]]:
        """Make the handle of ``symbol`` from a function that declares its name and parameters.

        ``only_read`` has the parameter and the offset of each pointer that is never written to.
        """

        def make(declaration: Callable[_P, None]) -> Kernel[_P]:
            names = declaration.__code__.co_varnames
            members = []
            size = 0
            for index, (name, layout) in enumerate(zip(names, layouts, strict=True)):
                offsets = {offset for parameter, offset in only_read if parameter == index}
                marked = _with_reads(layout, 0, offsets) if offsets else layout
                members.append(Member(name, size, marked))
                size += (layout.size + 7) // 8 * 8  # Each parameter starts at a multiple of 8.
            parameters = Layout("s", size, ", ".join(names), tuple(members))
            kernel: Kernel[_P] = Kernel(
                self.code, symbol.encode(), declaration.__name__, parameters, syncs_grid
            )
            kernel.__name__ = declaration.__name__
            kernel.__doc__ = declaration.__doc__
            kernel.__module__ = declaration.__module__
            kernel.__wrapped__ = declaration
            kernel.symbol = symbol
            kernel.parameter_names = names
            kernel.layout = parameters
            kernel.reaches_elsewhere = reaches_elsewhere
            kernel.key = new_key(kernel)
            return kernel

        return make


def read(module_file: str, name: str) -> bytes:
    """Return the content of a file that lies beside the module."""
    with open(os.path.join(os.path.dirname(module_file), name), "rb") as file:
        return file.read()
