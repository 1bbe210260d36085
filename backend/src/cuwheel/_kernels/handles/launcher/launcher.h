/* What the launcher's files offer each other, and any C file that is compiled in with them.
 *
 * A call goes: cw_begin, cw_read_array for each array, cw_launch any number of times, cw_end.
 * Every function needs the GIL, if there is one. Those that return int give 0, or -1 with an
 * exception set. */
#ifndef CW_LAUNCHER_H
#define CW_LAUNCHER_H

#include <pyconfig.h>
#ifndef Py_GIL_DISABLED /* A free-threaded Python has no limited API. */
#define Py_LIMITED_API 0x030B0000
#endif
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* With no GIL, one lock guards what is set up on first use. No Python code runs under it. */
#ifdef Py_GIL_DISABLED
extern PyMutex cw_mutex;
#define CW_LOCK() PyMutex_Lock(&cw_mutex)
#define CW_UNLOCK() PyMutex_Unlock(&cw_mutex)
#define CW_PER_THREAD _Thread_local
#else
#define CW_LOCK() ((void)0)
#define CW_UNLOCK() ((void)0)
#define CW_PER_THREAD
#endif

/* Call the first version of a function of glibc's, to keep the launcher usable on older systems. */
#if defined(__GLIBC__) && defined(__x86_64__)
#define CW_FIRST_VERSION(name) __asm__(".symver " #name ", " #name "@GLIBC_2.2.5");
#elif defined(__GLIBC__) && defined(__aarch64__)
#define CW_FIRST_VERSION(name) __asm__(".symver " #name ", " #name "@GLIBC_2.17");
#else
#define CW_FIRST_VERSION(name)
#endif

/* An element type: DLPack's type code and the number of bits. */
typedef uint16_t cw_dtype;
enum { CW_INT = 0, CW_UINT = 1, CW_FLOAT = 2, CW_BFLOAT = 4, CW_COMPLEX = 5, CW_BOOL = 6 };
#define CW_DTYPE(code, bits) ((cw_dtype)((code) << 8 | (bits)))
#define CW_ITEM_SIZE(dtype) ((((dtype) & 0xff) + 7) / 8)

/* An argument's name, for errors. A member or an item has a parent: p.rows[2]. */
typedef struct cw_name {
    PyObject *text; /* NULL for an item */
    const struct cw_name *parent;
    Py_ssize_t index;
} cw_name;

/* A view of an array on a GPU. It stays valid until cw_end, if nobody reshapes the array. */
typedef struct {
    char *data;
    const int64_t *shape;
    const int64_t *strides; /* in elements; NULL means C-contiguous */
    int ndim;
    cw_dtype dtype;
    bool read_only, is_tensor;
    bool is_host_scalar; /* why it could not be read: it is one number, in host memory */
} cw_array;

#define CW_MAX_STREAMS 16

/* Where and when one call runs. Reading its arrays fills this in. */
typedef struct {
    PyObject *function; /* str, borrowed: the name that errors begin with */
    PyObject *held;     /* what keeps the views valid */
    /* At CW_TO_DISPATCHER, PyTorch must see the call, and its operator then makes it again. */
    enum { CW_DIRECT, CW_TO_DISPATCHER, CW_IN_OPERATOR } route;
    PyObject *torch_hooks; /* borrowed; NULL until a tensor is met */
    PyObject *written;     /* a list of tensors, or NULL */
    int device;         /* -1 until an array says */
    void *stream;
    enum { CW_STREAM_UNKNOWN, CW_STREAM_FOUND, CW_STREAM_GIVEN } stream_origin;
    const void *asked; /* the library whose current stream is already noted */
    bool blocking;     /* an array's library cannot wait for a stream, so the call does */
    int other_count;   /* other streams that the arrays are used on */
    void *others[CW_MAX_STREAMS];
    size_t room_used;
    int64_t room[64]; /* for the shapes and strides that arrays do not hold as int64 */
} cw_call;

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
} cw_geometry;

/* call.c */
void cw_begin(cw_call *call, PyObject *function);
void cw_end(cw_call *call);
/* Launch on `stream`, whatever the arrays' libraries say. Call it before reading any array. */
void cw_give_stream(cw_call *call, void *stream);
/* The handle of an int, or of any library's stream object. */
int cw_stream_handle(PyObject *stream, void **handle);
/* Raise "function(): name <format>". A pending exception becomes its cause. Returns -1. */
int cw_fail(const cw_call *call, const cw_name *name, PyObject *type, const char *format, ...);
/* Raise TypeError: "function(): name must be <expected>, not <type of value>". Returns -1. */
int cw_wrong_type(const cw_call *call, const cw_name *name, const char *expected, PyObject *value);

/* arrays.c. A host array, or one on another GPU than the call's, is an error.
 * Where it sets the route to CW_TO_DISPATCHER, it fails with no exception. */
int cw_read_array(cw_call *call, const cw_name *name, PyObject *object, cw_array *array);
bool cw_is_contiguous(const cw_array *array);
PyObject *cw_dtype_name(cw_dtype dtype);

/* pytorch.c */
int cw_is_watched(PyObject *hooks); /* by a tracer, a dispatch mode or forward AD: 1, 0 or -1 */
int cw_note_written(cw_call *call, PyObject *object, const cw_array *array);
/* After the launch, let autograd know that the noted tensors have changed. */
int cw_raise_versions(cw_call *call);

/* launch.c. `kernel` is an instance of cw_kernel_type; `parameters` point at the values. */
int cw_launch(cw_call *call, PyObject *kernel, const cw_geometry *geometry, void **parameters);

/* module.c */
extern PyObject *cw_kernel_type;
/* Functions of the run time's _arrays.py. */
extern PyObject *cw_python_reader_for, *cw_python_stream_handle, *cw_python_dtype_name;
/* A file compiled in with the launcher may define this, to add its own names to the module. */
int cw_extend_module(PyObject *module) __attribute__((weak));

#endif
