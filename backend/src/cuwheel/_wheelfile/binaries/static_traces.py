"""Recognise NVIDIA's static libraries in a stripped binary, by the text that they bring."""

import re
from collections.abc import Collection

from cuwheel._wheelfile.binaries.mark import Mark, MarkOrigin

# The runtime of every release from 11.8 to 13.5 holds these, on x86-64 and on Arm.
_RUNTIME = {
    b"CUDA driver version is insufficient for CUDA runtime version",
    b"CUDA_ENABLE_MODULE_LAZY_LOADING",
}
# The runtime names each function that it takes from the driver. CUDA 13 dropped the first of
# these, and added the second.
_UNTIL_12 = b"cuLaunchCooperativeKernelMultiDevice"
_SINCE_13 = b"cuCtxGetDevice_v2"
# cuBLAS, cuFFT, cuFile and cuSPARSE carry GPU code from toolkits before their own.
_WITH_OLDER_CODE = {
    b"CUBLAS_LOGINFO_DBG",
    b"CUBLASLT_HEURISTICS_CACHE_CAPACITY",
    b"CUFFT_DISABLE_CONTIGUOUS_SUBBATCHING",
    b"CUFILE_ENV_PATH_JSON",
    b"CUSPARSE_LOG_LEVEL",
}
TELLING_TEXTS = frozenset({*_RUNTIME, _UNTIL_12, _SINCE_13, *_WITH_OLDER_CODE})

VERSION_CODE = b"\x48\x85\xff\x74\x0b\xc7\x07"
"""How cudaRuntimeGetVersion starts on x86-64: ``if (p) *p =``. The version follows."""
_VERSION_FUNCTION = re.compile(re.escape(VERSION_CODE) + rb"(..)\0\0\x31\xc0\xc3", re.DOTALL)
_OLDEST_KNOWN = 11_000


def stated_version(code: bytes) -> tuple[int, int] | None:
    """Return the CUDA version that a function like cudaRuntimeGetVersion gives, if this is one."""
    found = _VERSION_FUNCTION.match(code)
    number = int.from_bytes(found[1], "little") if found else 0
    if number < _OLDEST_KNOWN or number % 10:
        return None
    return number // 1000, number % 1000 // 10


def static_runtime(
    texts: Collection[bytes], versions: Collection[tuple[int, int]]
) -> tuple[Mark | None, str]:
    """Return the mark of a statically linked CUDA runtime, and its release if that shows."""
    if not _RUNTIME.issubset(texts):
        return None, ""
    # The program's own code may name either function, and have a version function of its own.
    oldest = None if _UNTIL_12 in texts else 13
    newest = None if _SINCE_13 in texts else 12
    if oldest and newest:
        return None, ""
    mark = Mark(MarkOrigin.RUNTIME, oldest, newest, "holds the static CUDA runtime")
    fitting = [(major, minor) for major, minor in versions if mark.fits(major)]
    if len(fitting) != 1:
        if oldest or newest:
            return mark, ""
        return None, ""
    major, minor = fitting[0]
    return mark._replace(oldest=major, newest=major), f"{major}.{minor}"


def brings_older_code(texts: Collection[bytes]) -> bool:
    """Whether the binary holds a library, such as cuBLAS, with GPU code from older toolkits."""
    return not _WITH_OLDER_CODE.isdisjoint(texts)
