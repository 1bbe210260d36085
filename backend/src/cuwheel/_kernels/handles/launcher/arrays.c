/* View any library's array, and learn from it the call's device and stream. */
#include "dlpack.h"
#include "driver.h"

/* The traits that a reader in _arrays.py reports. */
enum { READ_ONLY = 1, BLOCKING = 2 };

static const char AN_ARRAY[] = "a GPU array (with __dlpack__ or __cuda_array_interface__)";

/* How instances of one type are read: by the library's table of C functions, or in Python. */
typedef struct {
    PyObject *type, *reader; /* both kept alive by find_reader's dict */
    const dl_exchange *exchange;
    PyObject *cupy_dtypes; /* for CuPy's types, whose `reader` only tells the stream */
    PyObject *torch_hooks; /* for PyTorch's */
    bool is_stand_in;
} array_reader;

static int find_reader(PyObject *type, array_reader *found) {
    static PyObject *readers;
    static CW_PER_THREAD array_reader latest;
    if (type != latest.type) {
        CW_LOCK();
        bool has_readers = readers || (readers = PyDict_New());
        CW_UNLOCK();
        if (!has_readers) return -1;
        PyObject *entry = PyDict_GetItemWithError(readers, type);
        if (!entry) {
            if (PyErr_Occurred()) return -1;
            PyObject *made = PyObject_CallFunctionObjArgs(cw_python_reader_for, type, NULL);
            if (!made) return -1;
            /* Another thread may have stored and begun to use its own: that one must stay. */
            entry = PyObject_CallMethod(readers, "setdefault", "OO", type, made);
            Py_DECREF(made);
            if (!entry) return -1;
            Py_DECREF(entry);
        }
        PyObject *table = PyTuple_GetItem(entry, 0);
        const dl_exchange *exchange = NULL;
        if (PyCapsule_IsValid(table, "dlpack_exchange_api")) {
            exchange = PyCapsule_GetPointer(table, "dlpack_exchange_api");
            if (exchange->major != DL_MAJOR || !exchange->view) exchange = NULL;
        }
        PyObject *hooks = PyTuple_GetItem(entry, 2);
        latest = (array_reader){type, PyTuple_GetItem(entry, 1), exchange,
                                PyDict_Check(table) ? table : NULL, hooks == Py_None ? NULL : hooks,
                                PyTuple_GetItem(entry, 3) == Py_True};
    }
    *found = latest;
    return 0;
}

static int note_device(cw_call *call, const cw_name *name, int device) {
    if (call->device >= 0 && call->device != device) {
        return cw_fail(call, name, PyExc_ValueError,
                       "is on GPU %d, but the arrays before it are on GPU %d", device,
                       call->device);
    }
    call->device = device;
    return 0;
}

/* A library is asked for its current stream once, and not at all if the caller gave a stream. */
static bool wants_stream(cw_call *call, const void *library) {
    if (call->asked == library || call->stream_origin == CW_STREAM_GIVEN) return false;
    call->asked = library;
    return true;
}

static void *plain_stream(void *stream) { return stream == CU_LEGACY_STREAM ? NULL : stream; }

/* The first stream named is the launch's. The launch is ordered with those named later. */
static int note_stream(cw_call *call, const cw_name *name, void *stream) {
    stream = plain_stream(stream);
    if (call->stream_origin == CW_STREAM_UNKNOWN) {
        call->stream = stream;
        call->stream_origin = CW_STREAM_FOUND;
    }
    if (stream == plain_stream(call->stream)) return 0;
    for (int i = 0; i < call->other_count; i++) {
        if (call->others[i] == stream) return 0;
    }
    if (call->other_count == CW_MAX_STREAMS) {
        return cw_fail(call, name, PyExc_ValueError,
                       "is on one stream too many: a launch waits for at most %d", CW_MAX_STREAMS);
    }
    call->others[call->other_count++] = stream;
    return 0;
}

static int in_host_memory(const cw_call *call, const cw_name *name) {
    return cw_fail(call, name, PyExc_ValueError, "is in host memory; copy it to the GPU first");
}

static int view_tensor(cw_call *call, const cw_name *name, const dl_tensor *tensor,
                       cw_array *array) {
    if (tensor->device_type == DL_HOST || tensor->device_type == DL_PINNED_HOST) {
        array->is_host_scalar = !tensor->ndim;
        return in_host_memory(call, name);
    }
    if (tensor->device_type != DL_CUDA && tensor->device_type != DL_MANAGED) {
        return cw_fail(call, name, PyExc_ValueError,
                       "is not on a CUDA device (its DLPack device type is %d)",
                       tensor->device_type);
    }
    array->data = tensor->data ? tensor->data + tensor->byte_offset : NULL;
    array->shape = tensor->shape;
    array->strides = tensor->strides;
    array->ndim = tensor->ndim;
    array->dtype = CW_DTYPE(tensor->code, (uint8_t)(tensor->bits * tensor->lanes));
    return note_device(call, name, tensor->device);
}

/* torch conjugates and negates lazily: such a view's memory holds other values than it shows. */
static int refuse_lazy(const cw_call *call, const cw_name *name, PyObject *object,
                       const char *question, const char *remedy) {
    if (!PyObject_HasAttrString((PyObject *)Py_TYPE(object), question)) return 0;
    PyObject *answer = PyObject_CallMethod(object, question, NULL);
    if (!answer) return -1;
    bool is_lazy = answer == Py_True;
    Py_DECREF(answer);
    if (!is_lazy) return 0;
    return cw_fail(call, name, PyExc_ValueError, "is a lazy view; call %s() on it first", remedy);
}

static int unreadable(const cw_call *call, const cw_name *name) {
    return cw_fail(call, name, PyExc_ValueError, "cannot be shared with a kernel");
}

static int read_by_exchange(cw_call *call, const cw_name *name, const dl_exchange *exchange,
                            PyObject *object, cw_array *array) {
    dl_tensor tensor;
    if (exchange->view(object, &tensor)) return unreadable(call, name);
    array->read_only = false;
    if (view_tensor(call, name, &tensor, array)) return -1;
    if (!wants_stream(call, exchange)) return 0;
    void *stream;
    if (exchange->current_stream(DL_CUDA, tensor.device, &stream)) return unreadable(call, name);
    return note_stream(call, name, stream);
}

/* The capsule is never marked as used, so dropping it runs the exporter's deleter. */
static int view_capsule(cw_call *call, const cw_name *name, PyObject *capsule, cw_array *array) {
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        return view_tensor(call, name, PyCapsule_GetPointer(capsule, "dltensor"), array);
    }
    const dl_versioned *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (!versioned) return unreadable(call, name);
    if (versioned->major != DL_MAJOR) {
        return cw_fail(call, name, PyExc_ValueError, "uses DLPack %u, and only 1 is understood",
                       versioned->major);
    }
    /* What a kernel writes to a copy would be lost. */
    if (versioned->flags & (DL_READ_ONLY | DL_COPIED)) array->read_only = true;
    return view_tensor(call, name, &versioned->tensor, array);
}

static int view_fields(cw_call *call, const cw_name *name, PyObject *fields, cw_array *array) {
    unsigned long long address;
    int device;
    PyObject *extents;
    if (!PyArg_ParseTuple(fields, "KHS", &address, &array->dtype, &extents)) {
        return unreadable(call, name);
    }
    array->data = (char *)(uintptr_t)address;
    array->ndim = (int)(PyBytes_Size(extents) / (2 * sizeof(int64_t)));
    array->shape = (const int64_t *)PyBytes_AsString(extents);
    array->strides = array->shape + array->ndim;
    if (!address) return 0; /* an empty array is on no device */
    if (cw_open_driver()) return -1;
    int status = cw_driver.cuPointerGetAttribute(&device, CU_POINTER_DEVICE_ORDINAL, array->data);
    if (status == CU_ERROR_INVALID_VALUE) return in_host_memory(call, name);
    if (status) return cw_driver_error(status, "%U()", call->function);
    return note_device(call, name, device);
}

/* Takes over a new reference, or the failure to make one, until the call ends. */
static int hold(cw_call *call, PyObject *object) {
    if (!object) return -1;
    if (!call->held) call->held = PyList_New(0);
    int failed = !call->held || PyList_Append(call->held, object);
    Py_DECREF(object);
    return -failed;
}

static int read_in_python(cw_call *call, const cw_name *name, PyObject *reader, PyObject *object,
                          cw_array *array) {
    PyObject *wanted = wants_stream(call, reader) ? Py_True : Py_False;
    PyObject *report = PyObject_CallFunctionObjArgs(reader, object, wanted, NULL);
    if (!report) return unreadable(call, name);
    if (hold(call, report)) return -1;
    if (report == Py_None) return cw_wrong_type(call, name, AN_ARRAY, object);

    PyObject *export = PyTuple_GetItem(report, 0), *stream = PyTuple_GetItem(report, 1);
    long traits = PyLong_AsLong(PyTuple_GetItem(report, 2));
    array->read_only = traits & READ_ONLY;
    call->blocking |= (traits & BLOCKING) != 0;
    if ((PyTuple_Check(export) ? view_fields : view_capsule)(call, name, export, array)) {
        return -1;
    }
    if (stream == Py_None) return 0;
    void *handle = PyLong_AsVoidPtr(stream);
    if (PyErr_Occurred()) return unreadable(call, name);
    return note_stream(call, name, handle);
}

enum { DATA, DTYPE, SHAPE, STRIDES, PTR, DEVICE_ID, CUPY_FIELDS };
static CW_PER_THREAD PyObject *cupy_keys[CUPY_FIELDS];

/* Memory that lasts until the call ends. Most calls need none from the heap. */
static int64_t *room_for(cw_call *call, size_t count) {
    if (call->room_used + count <= sizeof call->room / sizeof *call->room) {
        call->room_used += count;
        return call->room + call->room_used - count;
    }
    PyObject *room = PyByteArray_FromStringAndSize(NULL, count * sizeof(int64_t));
    return hold(call, room) ? NULL : (int64_t *)PyByteArray_AsString(room);
}

static int view_cupy(cw_call *call, const cw_name *name, const array_reader *how,
                     PyObject *const *fields, cw_array *array) {
    PyObject *dtype = Py_XNewRef(PyDict_GetItem(how->cupy_dtypes, fields[DTYPE]));
    if (!dtype) dtype = PyObject_GetItem(how->cupy_dtypes, fields[DTYPE]); /* its __missing__ */
    if (!dtype) return unreadable(call, name);
    int64_t item_size = PyLong_AsLong(PyTuple_GetItem(dtype, 1));
    array->dtype = PyLong_AsLong(PyTuple_GetItem(dtype, 0));
    Py_DECREF(dtype);
    int ndim = array->ndim = PyTuple_Size(fields[SHAPE]);
    int64_t *shape = room_for(call, 2 * ndim);
    if (!shape) return -1;
    int64_t *strides = shape + ndim;
    for (int axis = 0; axis < ndim; axis++) {
        int64_t step = PyLong_AsLongLong(PyTuple_GetItem(fields[STRIDES], axis));
        shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(fields[SHAPE], axis));
        strides[axis] = item_size ? step / item_size : 0;
        if (strides[axis] * item_size == step || shape[axis] < 2) continue;
        return cw_fail(call, name, PyExc_ValueError, "has strides that are not whole elements");
    }
    array->data = PyLong_AsVoidPtr(fields[PTR]);
    array->shape = shape;
    array->strides = strides;
    array->read_only = false;
    if (array->data && note_device(call, name, PyLong_AsLong(fields[DEVICE_ID]))) return -1;
    if (!wants_stream(call, how->reader)) return 0;
    PyObject *stream = PyObject_CallFunctionObjArgs(how->reader, fields[DEVICE_ID], NULL);
    PyObject *address = stream ? PyObject_GetAttr(stream, cupy_keys[PTR]) : NULL;
    void *handle = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    Py_XDECREF(stream);
    return PyErr_Occurred() ? unreadable(call, name) : note_stream(call, name, handle);
}

/* By the attributes that its exports are made from, which cost several times as much. */
static int read_cupy(cw_call *call, const cw_name *name, const array_reader *how, PyObject *object,
                     cw_array *array) {
    static const char *const texts[] = {"data", "dtype", "shape", "strides", "ptr", "device_id"};
    PyObject *fields[CUPY_FIELDS], **keys = cupy_keys;
    int count = 0;
    for (; count < CUPY_FIELDS; count++) {
        if (!keys[count] && !(keys[count] = PyUnicode_InternFromString(texts[count]))) break;
        fields[count] = PyObject_GetAttr(count < PTR ? object : fields[DATA], keys[count]);
        if (!fields[count]) break;
    }
    int failed =
        count < CUPY_FIELDS ? unreadable(call, name) : view_cupy(call, name, how, fields, array);
    while (count--) Py_DECREF(fields[count]);
    return failed;
}

/* A view into freed memory points at its offset from null, which is less than this. */
#define LOW_ADDRESSES ((uintptr_t)1 << 40)

/* 1 or 0, or -1 if there is no answer. */
static int has_storage(PyObject *tensor) {
    PyObject *storage = PyObject_CallMethod(tensor, "untyped_storage", NULL);
    int truth = storage ? PyObject_IsTrue(storage) : -1; /* by its length */
    Py_XDECREF(storage);
    return truth;
}

/* A tensor shows its shape even after its memory is freed, as FSDP frees a parameter's. */
static int refuse_hollow(const cw_call *call, const cw_name *name, PyObject *object,
                         const cw_array *array) {
    if ((uintptr_t)array->data >= LOW_ADDRESSES) return 0;
    for (int axis = 0; axis < array->ndim; axis++) {
        if (!array->shape[axis]) return 0;
    }
    if (array->data && (!array->is_tensor || has_storage(object) == 1)) return 0;
    return cw_fail(call, name, PyExc_ValueError, "has elements but no memory of its own");
}

/* A tracer would miss a direct launch, and go on with memory that nothing wrote. */
static int choose_route(cw_call *call, const array_reader *how) {
    bool is_first = !call->torch_hooks;
    call->torch_hooks = how->torch_hooks;
    if (call->route == CW_IN_OPERATOR) return 0;
    int is_watched = how->is_stand_in ? 1 : is_first ? cw_is_watched(how->torch_hooks) : 0;
    if (is_watched > 0) call->route = CW_TO_DISPATCHER;
    return is_watched ? -1 : 0;
}

int cw_read_array(cw_call *call, const cw_name *name, PyObject *object, cw_array *array) {
    array_reader how;
    array->is_host_scalar = false;
    if (find_reader((PyObject *)Py_TYPE(object), &how)) return -1;
    array->is_tensor = how.torch_hooks;
    if (array->is_tensor && choose_route(call, &how)) return -1;
    int failed = how.cupy_dtypes ? read_cupy(call, name, &how, object, array)
                 : how.exchange  ? read_by_exchange(call, name, how.exchange, object, array)
                                 : read_in_python(call, name, how.reader, object, array);
    if (failed || refuse_hollow(call, name, object, array)) return -1;
    if (how.cupy_dtypes) return 0;
    if (array->dtype >> 8 == CW_COMPLEX) {
        return refuse_lazy(call, name, object, "is_conj", "resolve_conj");
    }
    /* A negated view is a conjugate's imaginary part, so its elements are never adjacent. */
    if (array->strides && array->ndim && array->strides[array->ndim - 1] == 1) return 0;
    return refuse_lazy(call, name, object, "is_neg", "resolve_neg");
}

bool cw_is_contiguous(const cw_array *array) {
    if (!array->strides) return true;
    bool is_dense = true;
    int64_t expected = 1;
    for (int axis = array->ndim - 1; axis >= 0; axis--) {
        if (array->shape[axis] == 0) return true;
        if (array->shape[axis] > 1 && array->strides[axis] != expected) is_dense = false;
        expected *= array->shape[axis];
    }
    return is_dense;
}

PyObject *cw_dtype_name(cw_dtype dtype) {
    return PyObject_CallFunction(cw_python_dtype_name, "H", dtype);
}
