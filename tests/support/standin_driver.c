/* A stand-in for libcuda with two GPUs. It runs nothing, and logs each call as a line of JSON.
 * It is compiled against cuda.h, so the launcher's own copies of names and values are checked. */
#include <cuda.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char *symbol, *memory;
    int count, sizes[160];
} kernel;

enum { MULTIPROCESSORS = 10, BLOCKS_ON_EACH = 4 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static FILE *log_file;
static kernel kernels[1024];
static int kernel_count;
static char failing[64];
static CUresult failure;
static uintptr_t capturing_stream = -1;
static void (*after_launch)(void);
static __thread int contexts[16], depth;

void standin_reset(const char *log_path) {
    if (log_file) fclose(log_file);
    log_file = fopen(log_path, "w");
    failing[0] = depth = 0;
    capturing_stream = -1;
    after_launch = NULL;
}

void standin_after_launch(void (*callback)(void)) { after_launch = callback; }

void standin_fail(const char *function, int status) {
    snprintf(failing, sizeof failing, "%s", function);
    failure = status;
}

void standin_capture(uintptr_t stream) { capturing_stream = stream; }

/* The real driver reads parameter sizes from the code; here the test gives them. */
void standin_declare(const char *symbol, int count, const int *sizes) {
    kernel *added = &kernels[kernel_count++];
    added->symbol = strdup(symbol);
    added->count = count;
    memcpy(added->sizes, sizes, count * sizeof *sizes);
}

static CUresult record(const char *function, const char *format, ...) {
    if (!strcmp(function, failing)) return failure;
    va_list values;
    va_start(values, format);
    pthread_mutex_lock(&lock);
    fprintf(log_file, "{\"call\": \"%s\", ", function);
    vfprintf(log_file, format, values);
    fputs("}\n", log_file);
    fflush(log_file);
    pthread_mutex_unlock(&lock);
    va_end(values);
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) { return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS; }

CUresult cuDriverGetVersion(int *version) {
    const char *chosen = getenv("STANDIN_DRIVER_VERSION");
    *version = chosen ? atoi(chosen) : 13000;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_ERROR_ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : "CUDA_ERROR_OTHER";
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **words) {
    *words = error ? "the stand-in refused" : "no error";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    snprintf(name, length, "Stand-in %c", 'A' + device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = 7 + device;
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = 5 + device;
    if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *value = MULTIPROCESSORS;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    *context = (CUcontext)(uintptr_t)(device + 1);
    return device < 2 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    contexts[depth++] = (int)(uintptr_t)context - 1;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    *context = (CUcontext)(uintptr_t)(contexts[--depth] + 1);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
    *device = contexts[depth - 1];
    return CUDA_SUCCESS;
}

/* GPU n's memory starts at (n + 1) << 56. Lower addresses are the host's. */
CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr address) {
    if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL || !(address >> 56)) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    *(int *)data = (int)(address >> 56) - 1;
    return CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *code, CUjit_option *options,
                           void **values, unsigned count, CUlibraryOption *library_options,
                           void **library_values, unsigned library_count) {
    if (*(const uint32_t *)code != 0xBA55ED50) return CUDA_ERROR_INVALID_IMAGE;
    *library = (CUlibrary)code;
    return record(__func__, "\"library\": %zu", code);
}

CUresult cuLibraryGetKernel(CUkernel *handle, CUlibrary library, const char *symbol) {
    for (int i = kernel_count - 1; i >= 0; i--) {
        if (strcmp(kernels[i].symbol, symbol)) continue;
        *handle = (CUkernel)&kernels[i];
        return record(__func__, "\"library\": %zu", library);
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuKernelGetAttribute(int *value, CUfunction_attribute attribute, CUkernel handle,
                              CUdevice device) {
    *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : -1;
    return CUDA_SUCCESS;
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel handle,
                              CUdevice device) {
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_UNKNOWN;
    return record(__func__, "\"shared\": %d, \"device\": %d", value, device);
}

static CUresult launch(const char *function, CUfunction handle, unsigned gx, unsigned gy,
                       unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared,
                       CUstream stream, void **parameters) {
    if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
    if (bx * by * bz > 1024) return CUDA_ERROR_INVALID_VALUE;
    const kernel *launched = (const kernel *)handle;
    char hex[16384] = "", *end = hex;
    for (int i = 0; i < launched->count; i++) {
        end += sprintf(end, i ? ", \"" : "\"");
        for (int k = 0; k < launched->sizes[i]; k++) {
            end += sprintf(end, "%02x", ((unsigned char *)parameters[i])[k]);
        }
        end += sprintf(end, "\"");
    }
    return record(function,
                  "\"symbol\": \"%s\", \"grid\": [%u, %u, %u], \"block\": [%u, %u, %u], "
                  "\"shared\": %u, \"stream\": %zu, \"device\": %d, \"arguments\": [%s]",
                  launched->symbol, gx, gy, gz, bx, by, bz, shared, stream, contexts[depth - 1],
                  hex);
}

CUresult cuLaunchKernel(CUfunction handle, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream stream,
                        void **parameters, void **extra) {
    CUresult status = launch(__func__, handle, gx, gy, gz, bx, by, bz, shared, stream, parameters);
    if (!status && after_launch) after_launch();
    return status;
}

CUresult cuLaunchCooperativeKernel(CUfunction handle, unsigned gx, unsigned gy, unsigned gz,
                                   unsigned bx, unsigned by, unsigned bz, unsigned shared,
                                   CUstream stream, void **parameters) {
    if (gx * gy * gz > MULTIPROCESSORS * BLOCKS_ON_EACH) {
        return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
    }
    return launch(__func__, handle, gx, gy, gz, bx, by, bz, shared, stream, parameters);
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel handle) {
    *function = (CUfunction)handle;
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *count, CUfunction function, int threads,
                                                     size_t shared) {
    *count = BLOCKS_ON_EACH;
    return CUDA_SUCCESS;
}

/* A variable is declared as a kernel of one parameter, and has host memory for each GPU. */
CUresult cuLibraryGetGlobal(CUdeviceptr *address, size_t *size, CUlibrary library,
                            const char *symbol) {
    if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
    kernel *found;
    CUresult status = cuLibraryGetKernel((CUkernel *)&found, library, symbol);
    if (status) return status;
    *size = found->sizes[0];
    if (!found->memory) found->memory = calloc(2, *size);
    *address = (CUdeviceptr)(found->memory + contexts[depth - 1] * *size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
    memcpy((void *)to, from, size);
    return record("cuMemcpyHtoD", "\"size\": %zu", size);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
    memcpy(to, (void *)from, size);
    return record("cuMemcpyDtoH", "\"size\": %zu", size);
}

CUresult cuCtxSynchronize(void) { return record(__func__, "\"device\": %d", contexts[depth - 1]); }

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    *status = (uintptr_t)stream == capturing_stream ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                    : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) { return record(__func__, "\"stream\": %zu", stream); }

/* An event holds the stream that it was recorded on. */
CUresult cuEventCreate(CUevent *event, unsigned flags) {
    *event = malloc(sizeof(CUstream));
    return flags == CU_EVENT_DISABLE_TIMING ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    *(CUstream *)event = stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    return record(__func__, "\"stream\": %zu, \"awaited\": %zu", stream, *(CUstream *)event);
}

CUresult cuEventDestroy(CUevent event) {
    free(event);
    return CUDA_SUCCESS;
}
