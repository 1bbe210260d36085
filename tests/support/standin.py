"""Launch kernels without a GPU: a stand-in driver, and arrays that claim to be on its devices."""

import ctypes
import functools
import importlib.util
import json
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import numpy as np

from cuwheel._kernels.handles import ptx
from cuwheel._toolchain.discovery import require_toolkit
from support.needs import need_program

# As long as the real name, which it replaces in a copy of the launcher. Under the real name the
# stand-in would answer every other library in the test process too.
_NAME = "libfake.so.1"


def compile_driver(path):
    source = Path(__file__).with_name("standin_driver.c")
    include = f"-I{require_toolkit(None).include_dir}"
    flags = ["-shared", "-fPIC", "-w", f"-Wl,-soname,{path.name}", include]
    subprocess.run([need_program("gcc"), *flags, source, "-o", path], check=True)
    return path


@functools.cache
def _library():
    with tempfile.TemporaryDirectory() as folder:
        return ctypes.CDLL(str(compile_driver(Path(folder, _NAME))))


def on_standin(module, folder):
    """Import a copy of a kernel module that launches on the stand-in."""
    library, name = _library(), f"standin_{uuid.uuid4().hex}"
    for source in module.__path__:
        shutil.copytree(source, folder / name, dirs_exist_ok=True, copy_function=shutil.copyfile)
    launcher = folder / name / "_launcher.abi3.so"
    launcher.write_bytes(launcher.read_bytes().replace(b"libcuda.so.1", _NAME.encode()))
    for symbol, sizes in ptx.entries(module.PTX).items():
        library.standin_declare(symbol.encode(), len(sizes), (ctypes.c_int * len(sizes))(*sizes))
    spec = importlib.util.spec_from_file_location(name, folder / name / "__init__.py")
    sys.modules[name] = copy = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(copy)
    return copy


class Driver:
    """The stand-in's controls and its log. Making one forgets earlier calls and faults."""

    def __init__(self, folder):
        self.library, self._log = _library(), folder / "driver.log"
        self.library.standin_reset(bytes(self._log))

    def calls(self, *names):
        logged = map(json.loads, self._log.read_text().splitlines())
        return [call for call in logged if call["call"] in names]

    @property
    def launches(self):
        return self.calls("cuLaunchKernel")

    @property
    def arguments(self):
        """The bytes of each argument of the last launch."""
        return [bytes.fromhex(each) for each in self.launches[-1]["arguments"]]

    def fail(self, function, status):
        self.library.standin_fail(function.encode(), status)

    def after_launch(self, action):
        self._action = ctypes.CFUNCTYPE(None)(action)
        self.library.standin_after_launch(self._action)

    def declare(self, symbol, sizes):
        self.library.standin_declare(
            symbol.encode(), len(sizes), (ctypes.c_int * len(sizes))(*sizes)
        )

    def capture(self, stream):
        self.library.standin_capture(ctypes.c_size_t(stream))

    def make_current(self, device):
        self.library.cuCtxPushCurrent_v2(ctypes.c_void_p(device + 1))

    @property
    def current_device(self):
        device = ctypes.c_int()
        return None if self.library.cuCtxGetDevice(ctypes.byref(device)) else device.value


class Interface:
    """A NumPy array offered through the CUDA array interface, as Numba offers its own."""

    def __init__(self, host, device=0, **entries):
        self.host = host
        self.address = host.ctypes.data + (0 if device is None else device + 1 << 56)
        self.__cuda_array_interface__ = {
            **host.__array_interface__,
            "data": (self.address, not host.flags.writeable),
            **entries,
        }


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("rest", ctypes.c_uint8 * 32),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


class DLPack:
    """NumPy's own DLPack export, relabelled as a GPU's."""

    def __init__(self, host, device=0):
        self.host, self.device, self.address = host, device, host.ctypes.data

    def _export(self, max_version):
        capsule = self.host.__dlpack__(max_version=max_version)
        name, offset = (b"dltensor_versioned", 32) if max_version else (b"dltensor", 0)
        tensor = _Tensor.from_address(_capsule_pointer(capsule, name) + offset)
        tensor.device_type, tensor.device = 2, self.device
        return capsule, tensor

    def __dlpack__(self, max_version=None):
        return self._export(max_version)[0]


class OldDLPack(DLPack):
    def __dlpack__(self):
        return super().__dlpack__()


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(_Tensor))
def _view(array, out):
    out[0] = array.tensor
    return 0


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_void_p))
def _current_stream(_device_type, device, out):
    out[0] = Exchange.current_streams.get(device)
    return 0


_TABLE = (ctypes.c_void_p * 7)(
    1 | 2 << 32, 0, 0, 0, 0, *(ctypes.cast(f, ctypes.c_void_p) for f in (_view, _current_stream))
)
_TABLE_NAME = b"dlpack_exchange_api"


class Exchange(DLPack):
    """Offers DLPack's table of C functions, as torch does, with a current stream for each GPU."""

    __dlpack_c_exchange_api__ = _new_capsule(_TABLE, _TABLE_NAME, None)
    current_streams = {}  # noqa: RUF012

    def __init__(self, host, device=0):
        super().__init__(host, device)
        self.capsule, self.tensor = self._export(None)


@functools.cache
def _relabelling_table(torch):
    own = _capsule_pointer(torch.Tensor.__dlpack_c_exchange_api__, _TABLE_NAME)
    view_type = type(_view)
    own_view = view_type((ctypes.c_void_p * 7).from_address(own)[5])

    @view_type
    def view(tensor, out):
        try:
            own_view(tensor, out)
        except RuntimeError:
            return -1
        if int.from_bytes(out[0].rest[:4], "little"):  # Its axes: with none, it stays a number.
            out[0].device_type, out[0].device = 2, 0
        return 0

    table = type(_TABLE)(*_TABLE[:5], ctypes.cast(view, ctypes.c_void_p), _TABLE[6])
    return _new_capsule(table, _TABLE_NAME, None), table, view


def pass_off_cpu_tensors(torch, monkeypatch):
    """Have launchers that have not met a tensor yet take the CPU's for a GPU's."""
    monkeypatch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", _relabelling_table(torch)[0])


def floats(count=8):
    return np.zeros(count, np.float32)
