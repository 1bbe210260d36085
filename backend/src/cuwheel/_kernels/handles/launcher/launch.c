/* Run a kernel on the call's device and stream, and explain a refusal. */
#include "driver.h"
#include "kernel.h"

/* The static functions here return the driver's status. */

static int push_primary_context(int device) {
    static void *contexts[CW_MAX_DEVICES]; /* retained for the life of the process */
    int status = contexts[device] ? 0 : cw_driver.cuDevicePrimaryCtxRetain(&contexts[device], device);
    return status ? status : cw_driver.cuCtxPushCurrent_v2(contexts[device]);
}

int cw_choose_device(const cw_call *call, cw_place *place) {
    if (cw_open_driver()) return -1;
    int current;
    if (cw_driver.cuCtxGetDevice(&current)) current = -1;
    int device = call->device >= 0 ? call->device : current >= 0 ? current : 0;
    *place = (cw_place){device, device == current, false};
    if (device < CW_MAX_DEVICES) return 0;
    PyErr_Format(PyExc_ValueError, "%U(): only GPUs 0 to %d can be used, not GPU %d",
                 call->function, CW_MAX_DEVICES - 1, device);
    return -1;
}

/* A library stays loaded: a captured graph may still use it. */
int cw_enter_device(cw_place *place, cw_image *image) {
    int status = place->is_current ? 0 : push_primary_context(place->device);
    place->is_pushed = !place->is_current && !status;
    if (status || image->library) return status;
    void *found;
    status = cw_driver.cuLibraryLoadData(&found, PyBytes_AsString(image->code), NULL, NULL, 0, NULL,
                                         NULL, 0);
    if (!status) image->library = found;
    return status;
}

void cw_leave_device(const cw_place *place) {
    if (place->is_pushed) cw_driver.cuCtxPopCurrent_v2(&(void *){NULL});
}

static int find_handle(cw_kernel *kernel) {
    void *found, *library = kernel->image->library;
    int status = cw_driver.cuLibraryGetKernel(&found, library, PyBytes_AsString(kernel->symbol));
    if (!status) kernel->handle = found;
    return status;
}

/* Past 48 KiB, shared memory has to be asked for. The limit only ever rises. */
static int allow_shared(cw_kernel *kernel, int device, unsigned bytes) {
    int status =
        cw_driver.cuKernelSetAttribute(CU_KERNEL_MAX_DYNAMIC_SHARED, bytes, kernel->handle, device);
    if (!status) kernel->shared_limit[device] = bytes;
    return status;
}

static int make_wait(void *waiter, void *awaited) {
    void *event;
    int status = cw_driver.cuEventCreate(&event, CU_EVENT_NO_TIMING);
    if (status) return status;
    status = cw_driver.cuEventRecord(event, awaited);
    if (!status) status = cw_driver.cuStreamWaitEvent(waiter, event, 0);
    cw_driver.cuEventDestroy_v2(event);
    return status;
}

/* Only a cooperative launch has all blocks running at once, and a barrier for grid.sync(). */
static int start(const cw_kernel *kernel, const cw_geometry *geometry, void *stream,
                 void **parameters) {
    const unsigned *grid = geometry->grid, *block = geometry->block;
    if (kernel->syncs_grid) {
        return cw_driver.cuLaunchCooperativeKernel(kernel->handle, grid[0], grid[1], grid[2],
                                                   block[0], block[1], block[2],
                                                   geometry->shared_bytes, stream, parameters);
    }
    return cw_driver.cuLaunchKernel(kernel->handle, grid[0], grid[1], grid[2], block[0], block[1],
                                    block[2], geometry->shared_bytes, stream, parameters, NULL);
}

/* Runs without the GIL, since the driver blocks while its queue is full. */
static int enqueue(const cw_call *call, const cw_kernel *kernel, const cw_geometry *geometry,
                   void **parameters) {
    int status = 0, capturing = 0;
    if (call->other_count || call->blocking) {
        status = cw_driver.cuStreamIsCapturing(call->stream, &capturing);
    }
    /* A graph cannot wait for work outside it, and trying ends the capture. */
    int other_count = capturing ? 0 : call->other_count;
    for (int i = 0; i < other_count && !status; i++) {
        status = make_wait(call->stream, call->others[i]);
    }
    if (status) return status;
    status = start(kernel, geometry, call->stream, parameters);
    for (int i = 0; i < other_count && !status; i++) {
        status = make_wait(call->others[i], call->stream);
    }
    if (!status && call->blocking && !capturing) {
        status = cw_driver.cuStreamSynchronize(call->stream);
    }
    return status;
}

/* How many blocks the current GPU runs at once, or 0 if the driver does not say. */
static int resident_blocks(const cw_kernel *kernel, int device, const cw_geometry *geometry) {
    int each = 0, count = 0, threads = geometry->block[0] * geometry->block[1] * geometry->block[2];
    void *function;
    if (cw_driver.cuKernelGetFunction(&function, kernel->handle)) return 0;
    cw_driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(&each, function, threads,
                                                          geometry->shared_bytes);
    cw_driver.cuDeviceGetAttribute(&count, CU_DEVICE_MULTIPROCESSORS, device);
    return each * count;
}

void cw_explain(int status, const cw_call *call, const cw_kernel *kernel, int device,
                const cw_geometry *geometry) {
    char gpu[128] = "unknown";
    int major = 0, minor = 0, most_threads;
    cw_driver.cuDeviceGetName(gpu, sizeof gpu, device);
    cw_driver.cuDeviceGetAttribute(&major, CU_DEVICE_CAPABILITY_MAJOR, device);
    cw_driver.cuDeviceGetAttribute(&minor, CU_DEVICE_CAPABILITY_MINOR, device);

    if (status == CU_ERROR_NO_BINARY_FOR_GPU || status == CU_ERROR_UNSUPPORTED_PTX_VERSION) {
        PyErr_Format(PyExc_RuntimeError,
                     "%U(): no kernel image for GPU %d (%s, sm_%d%d): the module was built for "
                     "%U%s. Build it with %d%d among its archs",
                     call->function, device, gpu, major, minor, kernel->image->archs,
                     status == CU_ERROR_NO_BINARY_FOR_GPU ? ""
                                                          : ", and the driver is too old for its PTX",
                     major, minor);
    } else if (status == CU_ERROR_NOT_FOUND) {
        cw_driver_error(status, "%U() is not in the code built for GPU %d (%s, sm_%d%d; archs %U)",
                        call->function, device, gpu, major, minor, kernel->image->archs);
    } else if (status == CU_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE) {
        cw_driver_error(status,
                        "%U() calls grid.sync(), so all its blocks must run at once, and GPU %d "
                        "(%s) holds %d of this size",
                        call->function, device, gpu, resident_blocks(kernel, device, geometry));
    } else if ((status == CU_ERROR_INVALID_VALUE || status == CU_ERROR_OUT_OF_RESOURCES) &&
               kernel->handle &&
               !cw_driver.cuKernelGetAttribute(&most_threads, CU_KERNEL_MAX_THREADS, kernel->handle,
                                               device)) {
        const unsigned *grid = geometry->grid, *block = geometry->block;
        cw_driver_error(status,
                        "%U(): GPU %d (%s) refused grid (%u, %u, %u), block (%u, %u, %u) and %u "
                        "shared bytes; this kernel's blocks hold at most %d threads",
                        call->function, device, gpu, grid[0], grid[1], grid[2], block[0], block[1],
                        block[2], geometry->shared_bytes, most_threads);
    } else {
        cw_driver_error(status, "%U() on GPU %d (%s)", call->function, device, gpu);
    }
}

int cw_launch(cw_call *call, PyObject *object, const cw_geometry *geometry, void **parameters) {
    cw_kernel *kernel = (cw_kernel *)object;
    if (!geometry->grid[0] || !geometry->grid[1] || !geometry->grid[2]) return 0;
    cw_place place;
    if (cw_choose_device(call, &place)) return -1;
    CW_LOCK();
    int status = cw_enter_device(&place, kernel->image);
    if (!status && !kernel->handle) status = find_handle(kernel);
    if (!status && geometry->shared_bytes > kernel->shared_limit[place.device]) {
        status = allow_shared(kernel, place.device, geometry->shared_bytes);
    }
    CW_UNLOCK();
    if (!status) {
        Py_BEGIN_ALLOW_THREADS
        status = enqueue(call, kernel, geometry, parameters);
        Py_END_ALLOW_THREADS
    }
    if (status) cw_explain(status, call, kernel, place.device, geometry);
    cw_leave_device(&place);
    return status ? -1 : 0;
}
