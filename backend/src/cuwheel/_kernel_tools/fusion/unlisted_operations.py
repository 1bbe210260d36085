"""Operations that derivatives and other libraries' functions need, and ``cuwheel.ops`` lacks.

They are in no registry, so a program may register its own under the same names.
"""

from cuwheel._kernel_tools.fusion.codegen import device_code
from cuwheel._kernel_tools.fusion.dtypes import KINDS
from cuwheel._kernel_tools.fusion.symbolic import Operation

detach = Operation("detach", 1, dict.fromkeys(KINDS, "{0}"))
normal_cdf = Operation(
    "normal_cdf", 1, {"float": "cw::normal_cdf({0})"}, definitions=(device_code("activations"),)
)
