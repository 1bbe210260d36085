/* Turn a call's numbers into the parameters of a group's kernel. */
#include "host_steps.h"
#include "results.h"

/* glibc 2.29 gave these new versions. */
CW_FIRST_VERSION(exp) CW_FIRST_VERSION(exp2) CW_FIRST_VERSION(log) CW_FIRST_VERSION(log2)
CW_FIRST_VERSION(pow)

enum { MAX_NUMBERS = 2 * CW_MAX_OPERANDS }; /* arguments, and as many values of the host's */

static int read_real(fused_call *self, const argument *number, double *value) {
    *value = PyFloat_AsDouble(number->object);
    if (*value != -1 || !PyErr_Occurred()) return 0;
    return cw_fail(&self->call, &number->name, PyExc_OverflowError, "is out of range");
}

static void write_real(double value, cw_dtype dtype, uint64_t *out) {
    float single = (float)value;
    if (dtype >> 8 == CW_BOOL) {
        *out = value != 0;
    } else {
        memcpy(out, CW_ITEM_SIZE(dtype) == 8 ? (void *)&value : &single, CW_ITEM_SIZE(dtype));
    }
}

static int pack_argument(fused_call *self, const argument *number, cw_dtype dtype, uint64_t *out) {
    double value;
    if (dtype >> 8 != CW_FLOAT) {
        int kind = dtype >> 8 == CW_BOOL ? 'b' : dtype >> 8 == CW_UINT ? 'u' : 'i';
        return cw_pack_integer(&self->call, &number->name, kind, dtype & 0xff, number->object,
                               (char *)out);
    }
    if (read_real(self, number, &value)) return -1;
    write_real(value, dtype, out);
    return 0;
}

static int pack_numbers(fused_call *self, PyObject *group, uint64_t *packed) {
    PyObject *steps = ITEM(group, G_HOST_STEPS), *wanted = ITEM(group, G_NUMBERS);
    int step_count = PyBytes_Size(steps) / sizeof(uint64_t);
    double values[step_count + 1];
    if (step_count) {
        double given[CW_MAX_OPERANDS];
        for (int i = 0; i < self->argument_count; i++) {
            const argument *each = &self->arguments[i];
            if (each->is_number && read_real(self, each, &given[i])) return -1;
        }
        cw_run_host_steps((const uint64_t *)PyBytes_AsString(steps), step_count, given, values);
    }
    for (int i = 0, count = PyTuple_Size(wanted); i < count; i++) {
        int position = INTEGER(ITEM(wanted, i), 0);
        cw_dtype dtype = INTEGER(ITEM(wanted, i), 1);
        if (position < 0) {
            write_real(values[~position], dtype, &packed[i]);
        } else if (pack_argument(self, &self->arguments[position], dtype, &packed[i])) {
            return -1;
        }
    }
    return 0;
}
