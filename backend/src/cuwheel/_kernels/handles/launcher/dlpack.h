/* The parts of the DLPack 1.x binary interface that the launcher reads. */
#ifndef CW_DLPACK_H
#define CW_DLPACK_H

#include "launcher.h" /* Python.h must come before the C library's headers. */

enum { DL_MAJOR = 1, DL_READ_ONLY = 1, DL_COPIED = 2 };
enum { DL_HOST = 1, DL_CUDA = 2, DL_PINNED_HOST = 3, DL_MANAGED = 13 };

/* A "dltensor" capsule's contents begin with this. */
typedef struct {
    char *data;
    int32_t device_type, device, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
} dl_tensor;

/* A "dltensor_versioned" capsule's contents. */
typedef struct {
    uint32_t major, minor;
    void *manager, *deleter;
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

/* A "dlpack_exchange_api" capsule's contents. */
typedef struct {
    uint32_t major, minor;
    void *older_table, *allocate, *export_owned, *import_owned;
    int (*view)(void *object, dl_tensor *tensor); /* optional */
    int (*current_stream)(int32_t device_type, int32_t device, void **stream);
} dl_exchange;

#endif
