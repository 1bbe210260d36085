"""Read from a kernel's PTX what it writes, and whether it waits for its whole grid.

Real kernels often leave ``const`` off a pointer that they only read.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from cuwheel._kernels.handles.signature import Array, Pointer, Signature, Struct, Type

_WORD = re.compile(r"[A-Za-z_$%][\w$]*")
_ADDRESS = re.compile(r"\[\s*([\w$%]+)")
_LINE_INFO_OR_LABEL = re.compile(r"^[ \t]*(?:\.loc\b.*|[\w$]+:(?!:))", re.MULTILINE)
# The opcode, the first operand and the other operands of `@%p1 add.s64 %rd3, %rd1, %rd2`.
_INSTRUCTION = re.compile(r"[\s{}]*(?:@!?\S+\s+)?([a-z][\w.:]*)\s+(\{[^}]*\}|[^,]*),?(.*)", re.S)
_ARITHMETIC = re.compile(
    r"(mov|cvta?|add|sub|mad|mul|div|rem|neg|min|max|and|x?or|not|lop3|sh[lrf]|bf[ie]|prmt|selp"
    r"|shfl)\."
)
_LOAD = re.compile(r"(ldu?|wmma\.load)\.|cp\.async.*\.shared.*\.global")
_HARMLESS = re.compile(r"(setp|isspacep|prefetchu?)\.")
_IN_GLOBAL_MEMORY = re.compile(r"(?!.*\b(shared|local|param|const)\b)|.*\.global\b")
_STORE = re.compile(r"(st|atom|red)\.")
# Memory that dies with the launch: a block's, a thread's, and the driver's for grid.sync().
_SCRATCH = re.compile(r"cvta\.(shared|local)|.*%envreg", re.S)
# The driver passes the address of a cooperative launch's barrier in these two registers.
_GRID_BARRIER = re.compile(r"%envreg[12]\b")
_FENCE = re.compile(r"\b(atom\.add\.release\.gpu|membar|fence)\b")


def with_effects(kernel: Signature, bodies: Mapping[str, str]) -> Signature:
    """Fill in what a kernel does. ``bodies`` has the PTX of each function, by its symbol."""
    called = _called(kernel.symbol, bodies)
    code = "\n".join(called.values())
    flow, *callees = [_Flow(symbol, body) for symbol, body in called.items()]
    read = _reach(flow.loaded_from, flow.sources)
    maybe_written = _reach(flow.escaped, flow.sources)
    pointers, only_read = [], set()
    for index, parameter in enumerate(kernel.parameters):
        whole = f"{kernel.symbol}_param_{index}"
        for offset in _pointer_offsets(parameter.type, 0):
            slot = f"{whole}+{offset}"
            # Through the address of a parameter, any of its pointers may be reached.
            pointers += [slot, whole]
            if slot in read and slot not in maybe_written and whole not in flow.users:
                only_read.add((index, offset))
    is_contained = flow.stays_within(pointers)
    for callee in callees:
        own_parameters = [name for name in callee.users if "_param_" in name]
        if not callee.stays_within(own_parameters):
            is_contained = False
    return replace(
        kernel,
        syncs_grid=bool(_GRID_BARRIER.search(code) and _FENCE.search(code)),
        only_read=frozenset(only_read),
        reaches_elsewhere=not is_contained,
    )


class _Flow:
    """Which registers of a function are computed from which, whatever the order of its code."""

    def __init__(self, symbol: str, body: str) -> None:
        self.sources: dict[str, list[str]] = defaultdict(list)
        """What each register is computed from."""
        self.users: dict[str, list[str]] = defaultdict(list)
        """The reverse: the registers that are computed from each name."""
        self.loaded_from: list[str] = []
        self._global_loads: list[str] = []
        self._global_stores: list[str] = []
        self._scratch: list[str] = []
        self.escaped: list[str] = []
        """Stored to, stored, passed to a function, or used in a way that is not known here."""
        self._parameter = re.compile(rf"\[({re.escape(symbol)}_param_\d+)(?:\+(\d+))?\]")
        for statement in _LINE_INFO_OR_LABEL.sub("", body).split(";"):
            found = _INSTRUCTION.fullmatch(statement)
            if found:
                self._add(*found.groups())

    def stays_within(self, pointers: Sequence[str]) -> bool:
        """Return whether it reaches global memory only through these pointers.

        Reading a ``__device__`` variable is allowed too, and writing to one is not.
        """
        known = _reach([*pointers, *self._scratch], self.users)
        names = {*self.users, *self._global_loads} - self.sources.keys()
        variables = (name for name in names if name[0] != "%" and "_param_" not in name)
        readable = known | _reach(variables, self.users)
        return known.issuperset(self._global_stores) and readable.issuperset(self._global_loads)

    def _add(self, opcode: str, first: str, rest: str) -> None:
        results, operands = _WORD.findall(first), _WORD.findall(rest)
        addresses = _ADDRESS.findall(first + rest) if _IN_GLOBAL_MEMORY.match(opcode) else []
        slot = self._parameter.search(rest) if opcode.startswith("ld.param") else None
        if slot:
            parameter, start = slot.groups()
            size = int(re.findall(r"\d+", opcode)[-1]) // 8  # ld.param.v2.u32 gives 4
            for index, result in enumerate(re.findall(r"[\w$%]+", first)):
                offset = int(start or 0) + index * size
                # Half of a pointer counts as the pointer, which starts at a multiple of 8.
                self._link([f"{parameter}+{offset - offset % 8}"], [result])
        elif opcode.startswith("ld.param") or _ARITHMETIC.match(opcode):
            self._link(operands, results)
            if _SCRATCH.match(opcode + rest):
                self._scratch += results
        elif _LOAD.match(opcode):
            self.loaded_from += operands
            self._global_loads += addresses[-1:]  # cp.async's first address is in shared memory.
        elif not _HARMLESS.match(opcode):
            self.escaped += results + operands
            if _STORE.match(opcode):
                self._global_stores += addresses

    def _link(self, operands: Sequence[str], results: Sequence[str]) -> None:
        for result in results:
            self.sources[result] += operands
        for operand in operands:
            self.users[operand] += results


def _reach(starts: Iterable[str], edges: Mapping[str, Sequence[str]]) -> set[str]:
    """Return the starts, and all that the edges lead to from them."""
    reached, waiting = set(), list(starts)
    while waiting:
        name = waiting.pop()
        if name not in reached:
            reached.add(name)
            waiting += edges.get(name, ())
    return reached


def _called(symbol: str, bodies: Mapping[str, str]) -> dict[str, str]:
    """Return the bodies of a function, and of all that it may call."""
    found: dict[str, str] = {}
    waiting = [symbol]
    while waiting:
        name = waiting.pop()
        if name not in found:
            found[name] = bodies[name]
            waiting += [word for word in set(_WORD.findall(found[name])) if word in bodies]
    return found


def _pointer_offsets(kind: Type, start: int) -> Iterator[int]:
    """Yield where the pointers lie in a value of this type."""
    if isinstance(kind, Pointer):
        yield start
    elif isinstance(kind, Struct):
        for field in kind.fields:
            yield from _pointer_offsets(field.type, start + field.offset)
    elif isinstance(kind, Array):
        for index in range(kind.length):
            yield from _pointer_offsets(kind.item, start + index * kind.item.size)
