"""Two places to run fused functions, with one interface: a GPU, and the host.

On the host a call goes through the real launcher to the stand-in driver, which logs the launch.
When a result is read, the generated CUDA is compiled for the host and the log is played on it.
"""

import ctypes
import functools
import shutil
import subprocess
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np

import cuwheel
from cuwheel._kernels.fusion import jit
from cuwheel._kernels.fusion.codegen import cuda_source
from cuwheel._kernels.fusion.dtypes import SIZES
from cuwheel._toolchain.discovery import require_toolkit
from support.needs import need_program
from support.standin import Driver, Exchange, on_standin

DTYPES = tuple(SIZES)
FATBIN_MAGIC = bytes.fromhex("50ed55ba")
SHIM = Path(__file__).with_name("host_shim.h")
UNDEFINED = "alignment,signed-integer-overflow,shift,float-cast-overflow,integer-divide-by-zero"


class Gpu:
    def __init__(self, cupy):
        self.array = cupy.asarray
        self.fuse = functools.cache(cuwheel.fuse)

    def map(self, function, *items):
        """Each first call compiles, so they are made side by side."""
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(function, *items))


class HostArray(Exchange):
    """Has the few methods of CuPy's arrays that tests use, and the array API's way to make more."""

    def __init__(self, machine, host, device=0):
        is_bfloat16 = host.dtype == ml_dtypes.bfloat16
        super().__init__(host.view(np.uint16) if is_bfloat16 else host, device)
        if is_bfloat16:
            self.tensor.rest[4] = 4  # DLPack's type code
        self.machine, self.values = machine, host
        self.shape, self.dtype, self.strides = host.shape, host.dtype, host.strides
        machine.alive.append(self)

    def __getitem__(self, index):
        return HostArray(self.machine, self.values[index], self.device)

    def transpose(self, *axes):
        return HostArray(self.machine, self.values.transpose(*axes), self.device)

    def get(self):
        self.machine.finish()
        return self.values.copy()

    def __array_namespace__(self):
        return types.SimpleNamespace(empty=self.machine.empty, **{name: name for name in DTYPES})


class Host:
    def __init__(self, folder):
        self.folder, self.alive = folder, []
        self.fuse = functools.cache(cuwheel.fuse)
        built = types.SimpleNamespace(__path__=jit.runtime().__path__, PTX="")
        self.runtime = on_standin(built, folder)
        self._symbols, self._runners = {}, {}

    def take_over(self, monkeypatch):
        monkeypatch.setattr(jit, "runtime", lambda: self.runtime)
        monkeypatch.setattr(jit, "compiled", self._compiled)
        self.driver, self._played = Driver(self.folder), 0
        self.alive.clear()

    def array(self, values, device=0):
        """Aligned as a GPU's allocations are."""
        values = np.asarray(values)
        raw = np.empty(values.nbytes + 256, np.uint8)
        copy = raw[-raw.ctypes.data % 256 :][: values.nbytes].view(values.dtype)
        copy[:] = values.ravel()
        return HostArray(self, copy.reshape(values.shape), device)

    def empty(self, shape, dtype, device):
        return self.array(np.full(shape, 77, dtype), device)

    def map(self, function, *items):
        return list(map(function, *items))

    @property
    def kernel_count(self):
        return len(self._symbols)

    def finish(self):
        launches = self.driver.launches[self._played :]
        self._played += len(launches)
        if any(launch["symbol"] not in self._runners for launch in launches):
            self._compile()
        for launch in launches:
            play(launch, self._runners)

    def _compiled(self, name, unit, variant):
        launcher, unchecked = self.runtime._launcher, self.runtime._runtime.struct(0)
        image, kernels = launcher.Image(FATBIN_MAGIC, "the host"), {}
        for own, program in unit.kernels.items():
            symbol = self._symbols.get(program) or self._declare(program)
            kernels[own] = launcher.Kernel(image, symbol.encode(), name, unchecked)
        return self.runtime._fused.variant(kernels, *variant)

    def _declare(self, program):
        symbol = self._symbols[program] = f"host_{len(self._symbols)}"
        count = len(program.arrays) + len(program.outputs)
        layout = [76 + 8 * (12 + 4 * count)]  # sizeof(cw::Layout<count>)
        pointers = [8] * count
        numbers = [SIZES[each.dtype] for each in program.numbers]
        self.driver.declare(symbol, layout + pointers + numbers)
        return symbol

    def _compile(self):
        new = {}
        for program, symbol in self._symbols.items():
            if symbol not in self._runners:
                new[symbol] = program
        self._runners |= host_runners(cuda_source(new), list(new), self.folder, self._shim)

    @functools.cached_property
    def _shim(self):
        """A precompiled copy of the shim. CUDA's headers are half the work of a small kernel."""
        shim = shutil.copy(SHIM, self.folder)
        subprocess.run([*compiler(), "-xc++-header", shim, "-o", f"{shim}.gch"], check=True)
        return shim


def compiler():
    command = [need_program("g++"), "-std=c++17", "-fPIC", "-w", "-ffp-contract=off"]
    command += ["-fmax-errors=3", f"-fsanitize={UNDEFINED}"]
    return [*command, f"-I{require_toolkit(None).include_dir}"]


def host_runners(cuda, symbols, folder, shim=SHIM):
    """Compile kernels for the host, and return what ``play`` takes."""
    for name in symbols:
        cuda += f'extern "C" int run_{name}(unsigned b, unsigned t, const char** a, const int* s) '
        cuda += f"{{ return run({name}, {{b, t, a, s}}); }}\n"
    library = folder / f"{symbols[0]}.so"
    command = [*compiler(), "-shared", "-include", shim, "-xc++", "-", "-o", library]
    subprocess.run(command, input=cuda, text=True, check=True)
    loaded = ctypes.CDLL(str(library))
    return {name: loaded[f"run_{name}"] for name in symbols}


def play(launch, runners):
    values = [bytes.fromhex(each) for each in launch["arguments"]]
    pointers = (ctypes.c_char_p * len(values))(*values)
    sizes = (ctypes.c_int * len(values))(*map(len, values))
    assert runners[launch["symbol"]](launch["grid"][0], launch["block"][0], pointers, sizes)
