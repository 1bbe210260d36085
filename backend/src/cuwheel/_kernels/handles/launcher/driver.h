/* The CUDA driver, opened at the first launch: nothing links to it, so modules import anywhere. */
#ifndef CW_DRIVER_H
#define CW_DRIVER_H

#include "launcher.h"

/* Values from cuda.h. Handles are void *; a CUdevice is its ordinal. */
enum {
    CU_ERROR_INVALID_VALUE = 1,
    CU_ERROR_NO_BINARY_FOR_GPU = 209,
    CU_ERROR_UNSUPPORTED_PTX_VERSION = 222,
    CU_ERROR_NOT_FOUND = 500,
    CU_ERROR_OUT_OF_RESOURCES = 701,
    CU_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE = 720,
    CU_POINTER_DEVICE_ORDINAL = 9,
    CU_DEVICE_MULTIPROCESSORS = 16,
    CU_DEVICE_CAPABILITY_MAJOR = 75,
    CU_DEVICE_CAPABILITY_MINOR = 76,
    CU_KERNEL_MAX_THREADS = 0,
    CU_KERNEL_MAX_DYNAMIC_SHARED = 8,
    CU_EVENT_NO_TIMING = 2,
};
#define CU_LEGACY_STREAM ((void *)1) /* the stream that NULL also means */

#define CW_DRIVER_FUNCTIONS(X)                                                                 \
    X(cuInit, unsigned)                                                                        \
    X(cuGetErrorName, int, const char **)                                                      \
    X(cuGetErrorString, int, const char **)                                                    \
    X(cuDeviceGetName, char *, int, int)                                                       \
    X(cuDeviceGetAttribute, int *, int, int)                                                   \
    X(cuDevicePrimaryCtxRetain, void **, int)                                                  \
    X(cuCtxGetDevice, int *)                                                                   \
    X(cuCtxPushCurrent_v2, void *)                                                             \
    X(cuCtxPopCurrent_v2, void **)                                                             \
    X(cuPointerGetAttribute, void *, int, const void *)                                        \
    X(cuLibraryLoadData, void **, const void *, void *, void *, unsigned, void *, void *,      \
      unsigned)                                                                                \
    X(cuLibraryGetKernel, void **, void *, const char *)                                       \
    X(cuKernelGetAttribute, int *, int, void *, int)                                           \
    X(cuKernelSetAttribute, int, int, void *, int)                                             \
    X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,      \
      unsigned, void *, void **, void **)                                                      \
    X(cuLaunchCooperativeKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned,     \
      unsigned, unsigned, void *, void **)                                                     \
    X(cuKernelGetFunction, void **, void *)                                                    \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int *, void *, int, size_t)                 \
    X(cuLibraryGetGlobal, void **, size_t *, void *, const char *)                             \
    X(cuMemcpyHtoD_v2, void *, const void *, size_t)                                           \
    X(cuMemcpyDtoH_v2, void *, void *, size_t)                                                 \
    X(cuCtxSynchronize, void)                                                                  \
    X(cuStreamIsCapturing, void *, int *)                                                      \
    X(cuStreamSynchronize, void *)                                                             \
    X(cuStreamWaitEvent, void *, void *, unsigned)                                             \
    X(cuEventCreate, void **, unsigned)                                                        \
    X(cuEventRecord, void *, void *)                                                           \
    X(cuEventDestroy_v2, void *)

typedef struct {
#define CW_DECLARE(name, ...) int (*name)(__VA_ARGS__);
    CW_DRIVER_FUNCTIONS(CW_DECLARE)
#undef CW_DECLARE
} cw_driver_table;

extern cw_driver_table cw_driver; /* valid once cw_open_driver has succeeded */

int cw_open_driver(void);
/* Raise RuntimeError: "<subject>: <the driver's words> (<its name for status>)". Returns -1. */
int cw_driver_error(int status, const char *subject_format, ...);

#endif
