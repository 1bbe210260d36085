/* Combine a call's numbers on the host, in double, as Python would before it met an array.
 *
 * It is C that is also C++, and knows no Python: an exported kernel's host function uses it too. */
#include <math.h>
#include <stdint.h>
#include <string.h>

/* Each operation of cuwheel.ops that the host can do, on x, y and z. host_steps.py reads this. */
#define CW_HOST_OPERATIONS(X)                                                                    \
    X(add, x + y) X(sub, x - y) X(mul, x * y) X(div, x / y) X(neg, -x) X(abs, fabs(x))           \
    X(square, x * x) X(reciprocal, 1 / x) X(pow, pow(x, y)) X(sqrt, sqrt(x)) X(cbrt, cbrt(x))    \
    X(rsqrt, 1 / sqrt(x)) X(exp, exp(x)) X(exp2, exp2(x)) X(expm1, expm1(x)) X(log, log(x))      \
    X(log2, log2(x)) X(log10, log10(x)) X(log1p, log1p(x)) X(sin, sin(x)) X(cos, cos(x))         \
    X(tan, tan(x)) X(tanh, tanh(x)) X(erf, erf(x)) X(sigmoid, 1 / (1 + exp(-x)))                 \
    X(floor, floor(x)) X(ceil, ceil(x)) X(trunc, trunc(x)) X(round, rint(x))                     \
    X(eq, x == y) X(ne, x != y) X(lt, x < y) X(le, x <= y) X(gt, x > y) X(ge, x >= y)            \
    X(logical_and, x && y) X(logical_or, x || y) X(logical_not, !x) X(where, x ? y : z)          \
    X(minimum, x < y || x != x ? x : y) X(maximum, x > y || x != x ? x : y)                      \
    X(clip, y != y ? y : (x < y ? y : x) > z || z != z ? z : x < y ? y : x)

#define CW_CODE(name, expression) CW_HOST_##name,
enum { CW_HOST_argument, CW_HOST_constant, CW_HOST_OPERATIONS(CW_CODE) };

/* A step is one word: its code and the places of its operands, 16 bits each. A constant's bits
 * follow its step, and have a place too. Each step's value goes to its own place in `values`. */
__attribute__((unused)) /* An export with no such step would get a warning from nvcc. */
static void cw_run_host_steps(const uint64_t *steps, int count, const double *arguments,
                              double *values) {
    for (int at = 0; at < count; at++) {
        const uint16_t code = steps[at], first = steps[at] >> 16;
        if (code == CW_HOST_argument) {
            values[at] = arguments[first];
        } else if (code == CW_HOST_constant) {
            memcpy(&values[at], &steps[at + 1], sizeof *values);
            at++;
        } else {
            const double x = values[first], y = values[(uint16_t)(steps[at] >> 32)];
            const double z = values[steps[at] >> 48];
#define CW_CASE(name, expression) case CW_HOST_##name: values[at] = (expression); break;
            switch (code) { CW_HOST_OPERATIONS(CW_CASE) }
        }
    }
}
