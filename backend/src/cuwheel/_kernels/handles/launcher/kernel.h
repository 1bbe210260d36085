/* Kernels, their code, and the layout of their parameters. */
#ifndef CW_KERNEL_H
#define CW_KERNEL_H

#include "launcher.h"

#define CW_MAX_DEVICES 64
#define CW_MAX_DTYPES 4

/* The C form of _runtime.Layout, which says what the fields mean. Objects are borrowed from it. */
typedef struct cw_layout {
    int kind;
    Py_ssize_t size, alignment;
    PyObject *expected;
    int writable, written;
    Py_ssize_t dtype_count;
    cw_dtype dtypes[CW_MAX_DTYPES];
    Py_ssize_t member_count;
    struct cw_member *members;
} cw_layout;

typedef struct cw_member {
    PyObject *name;
    Py_ssize_t offset;
    int first_bit, bit_count; /* of a bit-field; otherwise 0 */
    cw_layout layout;
} cw_member;

typedef struct {
    PyObject_HEAD
    PyObject *code;  /* bytes: a fatbin */
    PyObject *archs; /* str */
    void *library;   /* loaded at the first launch */
} cw_image;

/* It also stands for a variable, whose layout is then in `parameters`. */
typedef struct {
    PyObject_HEAD
    cw_image *image;
    PyObject *symbol, *name, *description;
    cw_layout parameters; /* a struct with a member for each */
    void *handle;         /* valid in every context; found at the first launch */
    int syncs_grid;
    unsigned shared_limit[CW_MAX_DEVICES];
} cw_kernel;

/* layout.c. After a failure too, `layout` must be freed. */
int cw_parse_layout(PyObject *description, cw_layout *layout);
void cw_free_layout(cw_layout *layout);

/* pack.c: check `value`, and write it to `out`, which starts as zeros. */
int cw_pack(cw_call *call, const cw_name *name, const cw_layout *layout, PyObject *value,
            char *out);

/* numbers.c: the same for one number. `bits` is an integer's width. */
int cw_pack_integer(cw_call *call, const cw_name *name, int kind, int bits, PyObject *value,
                    char *out);
int cw_pack_real(cw_call *call, const cw_name *name, const cw_layout *layout, PyObject *value,
                 char *out);

/* invoke.c: kernel[grid, block, stream, shared_bytes] */
extern PyType_Spec cw_configured_spec;
extern PyObject *cw_configured_type;
PyObject *cw_configure(PyObject *module, PyObject *const *given, Py_ssize_t count);
PyObject *cw_configure_in_operator(PyObject *module, PyObject *const *given, Py_ssize_t count);

/* launch.c */
typedef struct {
    int device;
    bool is_current, is_pushed;
} cw_place;
int cw_choose_device(const cw_call *call, cw_place *place);
/* Make it current, and load the image. It needs the lock, and returns the driver's status. */
int cw_enter_device(cw_place *place, cw_image *image);
void cw_leave_device(const cw_place *place);
/* Raise what the driver's status means. A variable has no `geometry`. */
void cw_explain(int status, const cw_call *call, const cw_kernel *kernel, int device,
                const cw_geometry *geometry);

/* variables.c */
PyObject *cw_copy_variable(PyObject *module, PyObject *arguments);

/* module.c: the last step of every type's tp_dealloc. */
void cw_free_instance(PyObject *self);

#endif
