/* Copy a __constant__ or __device__ variable to or from the host. */
#include "driver.h"
#include "kernel.h"

/* Kernels on any stream may use it, so the copy waits for all of them, and they for the copy. */
static int transfer(void *address, char *bytes, size_t size, bool is_write) {
    int status = cw_driver.cuCtxSynchronize();
    if (status) return status;
    status = is_write ? cw_driver.cuMemcpyHtoD_v2(address, bytes, size)
                      : cw_driver.cuMemcpyDtoH_v2(bytes, address, size);
    return status ? status : cw_driver.cuCtxSynchronize();
}

static int copy(cw_call *call, cw_kernel *variable, char *bytes, bool is_write) {
    cw_place place;
    if (cw_choose_device(call, &place)) return -1;
    void *address;
    size_t size;
    CW_LOCK();
    int status = cw_enter_device(&place, variable->image);
    CW_UNLOCK();
    if (!status) {
        status = cw_driver.cuLibraryGetGlobal(&address, &size, variable->image->library,
                                              PyBytes_AsString(variable->symbol));
    }
    /* Its type was read for one arch, and another may define it otherwise. */
    if (!status && size != (size_t)variable->parameters.size) status = CU_ERROR_NOT_FOUND;
    if (!status) {
        Py_BEGIN_ALLOW_THREADS
        status = transfer(address, bytes, size, is_write);
        Py_END_ALLOW_THREADS
    }
    if (status) cw_explain(status, call, variable, place.device, NULL);
    cw_leave_device(&place);
    return status ? -1 : 0;
}

/* copy_variable(variable, name, device[, value]): write the value, if any. Returns the bytes. */
PyObject *cw_copy_variable(PyObject *Py_UNUSED(module), PyObject *arguments) {
    cw_kernel *variable;
    PyObject *name, *value = NULL;
    int device;
    if (!PyArg_ParseTuple(arguments, "O!Ui|O", cw_kernel_type, &variable, &name, &device, &value)) {
        return NULL;
    }
    PyObject *bytes = PyByteArray_FromStringAndSize(NULL, variable->parameters.size);
    if (!bytes) return NULL;
    char *data = memset(PyByteArray_AsString(bytes), 0, variable->parameters.size);
    cw_call call;
    cw_begin(&call, name);
    call.device = device;
    call.route = CW_IN_OPERATOR; /* Only a tensor's address is taken, which no tracer can follow. */
    cw_name subject = {variable->name, NULL, 0};
    int failed = value && cw_pack(&call, &subject, &variable->parameters, value, data);
    if (failed || copy(&call, variable, data, value != NULL)) Py_CLEAR(bytes);
    cw_end(&call);
    return bytes;
}
