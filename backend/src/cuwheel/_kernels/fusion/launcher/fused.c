/* One call of a fused function. Every check comes before its first launch. */
#include "numbers.h"

static void number_launches(fused_call *self) {
    PyObject *groups = ITEM(self->variant, V_GROUPS);
    for (int g = 0, launches = 0; g < PyTuple_Size(groups); g++) {
        PyObject *members = ITEM(ITEM(groups, g), G_RESULTS);
        for (int m = 0; m < PyTuple_Size(members); m++) {
            result *made = &self->results[INTEGER(members, m)];
            int twin = 0;
            while (!same_shape(&self->results[INTEGER(members, twin)].shape, &made->shape)) twin++;
            made->launch = twin == m ? launches++ : self->results[INTEGER(members, twin)].launch;
            for (int i = 0; i < self->argument_count; i++) {
                int *last = &self->arguments[i].last_launch;
                if (has_bit(made->arrays, i) && *last < made->launch) *last = made->launch;
            }
        }
    }
}

static int launch_blocks(const cw_sweep *sweep, unsigned blocks) {
    cw_geometry geometry = {{blocks, 1, 1}, {CW_BLOCK, 1, 1}, 0};
    return cw_launch(sweep->context, sweep->kernel, &geometry, sweep->parameters);
}

/* Compute those of a group's results that share a launch with `first`. */
static int launch_group(fused_call *self, PyObject *group, const result *first, uint64_t *numbers) {
    static const cw_array absent;
    PyObject *arrays = ITEM(group, G_ARRAYS), *members = ITEM(group, G_RESULTS);
    int input_count = PyTuple_Size(arrays), count = input_count + PyTuple_Size(members);
    cw_operand operands[count];
    uint64_t needed = 0;
    for (int i = input_count; i < count; i++) {
        const result *made = &self->results[INTEGER(members, i - input_count)];
        bool is_due = made->launch == first->launch;
        if (is_due) needed |= made->arrays;
        view_as(&operands[i], &first->shape, is_due ? &made->array : &absent);
    }
    for (int i = 0; i < input_count; i++) {
        int position = INTEGER(arrays, i);
        const cw_array *array = &self->arguments[position].array;
        view_as(&operands[i], &first->shape, has_bit(needed, position) ? array : &absent);
    }
    void *parameters[1 + CW_MAX_OPERANDS + MAX_NUMBERS];
    for (int i = PyTuple_Size(ITEM(group, G_NUMBERS)); i--;) parameters[1 + count + i] = &numbers[i];
    cw_sweep sweep = {first->shape, INTEGER(group, G_LANES), input_count, count, operands,
                      parameters, launch_blocks, &self->call, ITEM(group, G_KERNEL)};
    return cw_run_sweep(&sweep);
}

static int run(fused_call *self, PyObject *given, PyObject *out) {
    if (read_arguments(self, given) || settle_results(self, out)) return -1;
    number_launches(self);
    for (int i = 0; i < self->result_count; i++) {
        if (self->results[i].is_given && refuse_overlap(self, &self->results[i])) return -1;
    }
    PyObject *groups = ITEM(self->variant, V_GROUPS);
    uint64_t numbers[PyTuple_Size(groups)][MAX_NUMBERS];
    for (int g = 0; g < PyTuple_Size(groups); g++) {
        if (pack_numbers(self, ITEM(groups, g), numbers[g])) return -1;
    }
    for (int g = 0, launches = 0; g < PyTuple_Size(groups); g++) {
        PyObject *members = ITEM(ITEM(groups, g), G_RESULTS);
        for (int m = 0; m < PyTuple_Size(members); m++) {
            const result *made = &self->results[INTEGER(members, m)];
            if (made->launch != launches) continue;
            launches++;
            if (launch_group(self, ITEM(groups, g), made, numbers[g])) return -1;
        }
    }
    return cw_raise_versions(&self->call);
}

/* call_fused(table, arguments, out[, True]), with one argument for each parameter.
 * The fourth says that an operator's kernel makes the call. */
static PyObject *call_fused(PyObject *Py_UNUSED(module), PyObject *const *given,
                            Py_ssize_t count) {
    PyObject *function = given[0];
    int argument_count = PyTuple_Size(ITEM(function, F_PARAMETERS));
    int result_count = PyTuple_Size(ITEM(function, F_RESULTS));
    argument arguments[argument_count + 1];
    result results[result_count];
    fused_call self = {.function = function,
                       .argument_count = argument_count,
                       .result_count = result_count,
                       .arguments = arguments,
                       .results = results,
                       .returned = PyTuple_New(result_count)};
    if (!self.returned) return NULL;
    cw_begin(&self.call, ITEM(function, F_NAME));
    if (count > 3) self.call.route = CW_IN_OPERATOR;
    int failed = run(&self, given[1], given[2]);
    cw_end(&self.call);
    bool is_tuple = ITEM(function, F_RETURNS_TUPLE) == Py_True;
    PyObject *answer = failed ? NULL : Py_NewRef(is_tuple ? self.returned : ITEM(self.returned, 0));
    Py_DECREF(self.returned);
    bool is_watched = self.call.route == CW_TO_DISPATCHER;
    if (!is_watched && !self.needs_torch) return answer;
    return PyObject_CallFunctionObjArgs(ITEM(function, F_WITH_TORCH), given[1], given[2],
                                        is_watched ? Py_True : Py_False, NULL);
}

int cw_extend_module(PyObject *module) {
    static PyMethodDef functions[] = {
        {"call_fused", (PyCFunction)(void (*)(void))call_fused, METH_FASTCALL, NULL}, {0}};
    return PyModule_AddFunctions(module, functions);
}
