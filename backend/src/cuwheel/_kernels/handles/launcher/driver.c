#include "driver.h"

#include <dlfcn.h>

/* glibc 2.34 gave these new versions. */
CW_FIRST_VERSION(dlopen) CW_FIRST_VERSION(dlsym) CW_FIRST_VERSION(dlerror)

cw_driver_table cw_driver;

static int too_old(const char *function) {
    PyErr_Format(PyExc_RuntimeError,
                 "the NVIDIA driver lacks %s; kernels need driver 525 or newer", function);
    return -1;
}

static int open_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) {
        PyErr_Format(PyExc_RuntimeError,
                     "launching a kernel needs an NVIDIA GPU and its driver (%s)", dlerror());
        return -1;
    }
#define CW_FIND(name, ...) \
    if (!(*(void **)&cw_driver.name = dlsym(library, #name))) return too_old(#name);
    CW_DRIVER_FUNCTIONS(CW_FIND)
    int status = cw_driver.cuInit(0);
    return status ? cw_driver_error(status, "the NVIDIA driver did not start") : 0;
}

int cw_open_driver(void) {
    static bool is_open;
    CW_LOCK();
    bool is_usable = is_open = is_open || !open_driver();
    CW_UNLOCK();
    return is_usable ? 0 : -1;
}

int cw_driver_error(int status, const char *subject_format, ...) {
    const char *name = NULL, *words = NULL;
    cw_driver.cuGetErrorName(status, &name);
    cw_driver.cuGetErrorString(status, &words);
    va_list values;
    va_start(values, subject_format);
    PyObject *subject = PyUnicode_FromFormatV(subject_format, values);
    va_end(values);
    if (!subject) return -1;
    if (name && words) {
        PyErr_Format(PyExc_RuntimeError, "%U: %s (%s)", subject, words, name);
    } else {
        PyErr_Format(PyExc_RuntimeError, "%U: CUDA error %d", subject, status);
    }
    Py_DECREF(subject);
    return -1;
}
