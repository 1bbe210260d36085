"""Operations that derivatives and other libraries' functions need, and ``cuwheel.ops`` lacks.

They are in no registry, so a program may register its own under the same names.
"""

from dataclasses import replace

from cuwheel._kernels.fusion import builtin_operations as ops
from cuwheel._kernels.fusion.symbolic import Operation

# They differ from these two only at a tie, where the first operand gets all of the gradient.
at_least, at_most = replace(ops.maximum), replace(ops.minimum)

normal_cdf = Operation(
    "normal_cdf", 1, {"float": "cw::normal_cdf({0})"}, definitions=ops.gelu.definitions
)
# C++ leaves a division by 0 undefined, and that of the least integer by -1.
fmod = Operation(
    "fmod", 2, {"float": "fmod({0}, {1})", "int": "{1} == 0 || {1} == -1 ? 0 : {0} % {1}"}
)
trunc_divide = Operation(
    "trunc_divide",
    2,
    {
        "float": "trunc({0} / {1})",
        "int": "{1} == 0 || {1} == -1 ? cw::quotient({0}, {1}) : {0} / {1}",
    },
    definitions=ops.floor_divide.definitions,
)
