"""A first implementation of an operator, which already gives the right results."""

import re
from keyword import iskeyword
from string import Template
from typing import Any

from cuwheel._kernels.handles import naming
from cuwheel._kernels.pytorch.aten_operators import AtenOperator
from cuwheel._kernels.pytorch.imported_torch import installation

# A schema's type, as the function takes it and as at::_ops wants it.
_PARAMETERS = {
    "Tensor": ("const at::Tensor&", "{}"),
    "Tensor?": ("const std::optional<at::Tensor>&", "{}"),
    "Tensor[]": ("at::TensorList", "{}"),
    "Scalar": ("const at::Scalar&", "{}"),
    "Scalar?": ("const std::optional<at::Scalar>&", "{}"),
    "ScalarType": ("at::ScalarType", "{}"),
    "ScalarType?": ("std::optional<at::ScalarType>", "{}"),
    "SymInt": ("int64_t", "{}"),
    "SymInt[]": ("at::IntArrayRef", "c10::fromIntArrayRefSlow({})"),
    "bool": ("bool", "{}"),
    "bool?": ("std::optional<bool>", "{}"),
    "float": ("double", "{}"),
    "float?": ("std::optional<double>", "{}"),
    "int": ("int64_t", "{}"),
    "int?": ("std::optional<int64_t>", "{}"),
    "int[]": ("at::IntArrayRef", "{}"),
    "int[]?": ("at::OptionalIntArrayRef", "{}"),
    "str": ("std::string_view", "{}"),
    "str?": ("std::optional<std::string_view>", "{}"),
    "Tensor!": ("at::Tensor&", "{}"),
}
_ELEMENTWISE = {
    "abs": "fabsf(self[i])",
    "add.Tensor": "self[i] + alpha * other[i]",
    "div.Tensor": "self[i] / other[i]",
    "exp": "expf(self[i])",
    "mul.Tensor": "self[i] * other[i]",
    "neg": "-self[i]",
    "relu": "self[i] < 0.0f ? 0.0f : self[i]",
    "sigmoid": "1.0f / (1.0f + expf(-self[i]))",
    "silu": "self[i] / (1.0f + expf(-self[i]))",
    "sub.Tensor": "self[i] - alpha * other[i]",
    "tanh": "tanhf(self[i])",
}

_WITH_KERNEL = Template("""\
// $schema
#include <ATen/ATen.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

__global__ void elementwise($kernel_parameters,
                            float* out, int64_t n) {
    int64_t i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
    if (i < n) out[i] = $expression;
}

$declaration {
    auto suits = [&](const at::Tensor& tensor) {
        return tensor.is_cuda() && tensor.device() == self.device() && tensor.is_contiguous() &&
               tensor.scalar_type() == at::kFloat && tensor.sizes() == self.sizes();
    };
    // Called from its own override, an operator runs PyTorch's kernel.
    if (!($suitable)) return $fallback;

    const c10::cuda::CUDAGuard guard(self.device());
    at::Tensor out = $out;
    if (int64_t n = out.numel()) {
        elementwise<<<(n + 255) / 256, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
            $kernel_arguments,
            out.data_ptr<float>(), n);
        C10_CUDA_KERNEL_LAUNCH_CHECK();
    }
    return out;
}
""")
_WITHOUT_KERNEL = Template("""\
// $schema
#include <ATen/ATen.h>
#include <ATen/ops/${header}_ops.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

$declaration {
    // Launch your kernel here, on c10::cuda::getCurrentCUDAStream(), for the inputs that suit it.

    // Called from its own override, an operator runs PyTorch's kernel.
    return $fallback;
}
""")
_PYTHON = Template('''\
import torch


def ${folder}_kernel_impl(*args, **kwargs):
    """$schema"""
    # Called from its own override, an operator runs PyTorch's kernel.
    return $operator(*args, **kwargs)
''')


def starter(operator: AtenOperator) -> tuple[str, str]:
    """Return the suffix and text of a first implementation of an operator.

    It is Python where one of the types has no binding.
    """
    schema = operator.schema
    types = _types(schema)
    header = _header(operator)
    returns_tensors = all(str(each.type) == "Tensor" for each in schema.returns)
    takes_tensor = any(kind.startswith("Tensor") for kind in types)
    has_cpp_types = all(kind in _PARAMETERS for kind in types)
    if not (header and returns_tensors and takes_tensor and has_cpp_types):
        overload = operator.overload or "default"
        packet = f"torch.ops.aten.{operator.base}"
        if iskeyword(overload):
            called = f'getattr({packet}, "{overload}")'
        else:
            called = f"{packet}.{overload}"
        return ".py", _PYTHON.substitute(folder=operator.folder, schema=schema, operator=called)

    names = naming.distinct((each.name for each in schema.arguments), ("default", "signed"))
    typed = list(zip(names, types, strict=True))
    declared, passed = [], []
    for name, kind in typed:
        cpp_type, conversion = _PARAMETERS[kind]
        declared.append(f"{cpp_type} {name}")
        passed.append(conversion.format(name))
    parameters = ", ".join(declared)
    fields = {
        "schema": schema,
        "declaration": f"{_result(len(schema.returns))} {operator.folder}({parameters})",
    }
    out_of_place = operator._replace(base=operator.base.removesuffix("_"))
    if out_of_place.name not in _ELEMENTWISE:
        fallback = f"at::_ops::{operator.name.replace('.', '_')}::call({', '.join(passed)})"
        return ".cu", _WITHOUT_KERNEL.substitute(fields, header=header, fallback=fallback)
    return ".cu", _WITH_KERNEL.substitute(
        fields | _kernel_fields(typed),
        expression=_ELEMENTWISE[out_of_place.name],
        fallback=f"self.{operator.base}({', '.join(names[1:])})",
        out="at::empty_like(self)" if out_of_place == operator else "self",
    )


def _kernel_fields(typed: list[tuple[str, str]]) -> dict[str, str]:
    """Return the fields of ``_WITH_KERNEL`` that depend on the operator's arguments."""
    parameters, arguments, suitable = [], [], []
    for name, kind in typed:
        if kind == "Scalar":
            parameters.append(f"float {name}")
            arguments.append(f"{name}.toFloat()")
        else:
            parameters.append(f"const float* {name}")
            arguments.append(f"{name}.const_data_ptr<float>()")
            suitable.append(f"suits({name})")
    return {
        "kernel_parameters": ", ".join(parameters),
        "kernel_arguments": ", ".join(arguments),
        "suitable": " && ".join(suitable),
    }


def _types(schema: Any) -> list[str]:
    """Return each argument's type, with ``!`` after one that is written to.

    They come from the schema's text, since its objects show SymInt as int.
    """
    kinds = []
    for argument in schema.arguments:
        pattern = rf"[( ]([\w\[\]?]+)(\(.[^)]*\))?(\S*) {argument.name}[=,)]"
        found = re.search(pattern, str(schema))
        kind = ""
        if found:
            base, _alias, ending = found.groups()  # as in Tensor, (a!) and []
            kind = re.sub(r"\d", "", base + ending)  # int[2] is an int[].
        kinds.append(f"{kind}!" if argument.is_write else kind)
    return kinds


def _header(operator: AtenOperator) -> str | None:
    """Return the stem of the operator's header in ``ATen/ops``, if it has one."""
    folder = installation().include_dir / "ATen" / "ops"
    stems = (operator.base, operator.base.removesuffix("_"))
    for stem in stems:
        if (folder / f"{stem}_ops.h").exists():
            return stem
    return None


def _result(count: int) -> str:
    """Return the C++ type that holds ``count`` tensors."""
    if count == 0:
        return "void"
    if count == 1:
        return "at::Tensor"
    return f"std::tuple<{', '.join(['at::Tensor'] * count)}>"
