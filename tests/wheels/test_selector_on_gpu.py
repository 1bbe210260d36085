"""The selector with NVIDIA's own driver."""

import zipfile

import pytest

from wheels.factory import make_inputs, merge, python

FORK_AFTER_IMPORT = """
import ctypes, os
import demo

driver, number = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
NOT_INITIALIZED, CAPABILITY_MAJOR, CAPABILITY_MINOR = 3, 75, 76
assert driver.cuDeviceGetCount(ctypes.byref(number)) == NOT_INITIALIZED

if os.fork() == 0:
    context, memory = ctypes.c_void_p(), ctypes.c_uint64()
    os._exit(
        driver.cuInit(0)
        or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or driver.cuCtxSetCurrent(context)
        or driver.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(1024))
    )
assert os.wait()[1] == 0

def ask(function, *arguments):
    assert function(ctypes.byref(number), *arguments) == 0
    return number.value

assert driver.cuInit(0) == 0
capability = [ask(driver.cuDeviceGetAttribute, x, 0) for x in (CAPABILITY_MAJOR, CAPABILITY_MINOR)]
expected = 13 if ask(driver.cuDriverGetVersion) >= 13000 and capability >= [7, 5] else 12
assert demo.BUILT_FOR == expected, demo.__cuda_reason__
print(demo.__cuda_reason__)
"""


def unpacked(folder, inputs):
    with zipfile.ZipFile(merge(folder, *inputs)) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


@pytest.mark.gpu
def test_it_follows_the_real_driver_and_a_forked_child_can_use_cuda(tmp_path):
    reason = python(unpacked(tmp_path, make_inputs(tmp_path)), FORK_AFTER_IMPORT)
    assert reason.startswith(("the driver supports CUDA", "a GPU has compute capability"))


@pytest.mark.gpu
def test_it_reads_the_real_compute_capability(tmp_path):
    def files(major):
        archs = '["sm_990"]' if major == 12 else "[]"
        build = f'{{"cuda": "{major}", "archs": {archs}, "shared_libraries": []}}'
        return {"demo/__init__.py": "", "{info}/cuwheel.json": f'{{"format":1,"builds":[{build}]}}'}

    site = unpacked(tmp_path, make_inputs(tmp_path, files, majors=(11, 12)))
    reason = python(site, "import demo; print(demo.__cuda_major__, demo.__cuda_reason__)")
    assert reason.startswith("11 a GPU has compute capability ")
    assert 5 <= float(reason.split()[6].rstrip(",")) < 99
