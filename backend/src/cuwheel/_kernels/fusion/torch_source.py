"""Write a fused function as CUDA with an ``at::Tensor`` host function, which is what exports."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

from cuwheel._kernels.fusion.codegen import device_code, indented
from cuwheel._kernels.fusion.dtypes import CUDA_TYPES, KINDS
from cuwheel._kernels.fusion.fusion_error import FusionError
from cuwheel._kernels.fusion.graph import Graph
from cuwheel._kernels.fusion.host_steps import HEADER
from cuwheel._kernels.fusion.promotion import Argument
from cuwheel._kernels.fusion.variant import KernelCall, TranslationUnit, TypedVariant
from cuwheel._kernels.handles.naming import distinct

# Not ATen/ATen.h: nvcc would read the declaration of every operator.
_INCLUDES = """\
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <tuple>
#include <vector>
"""
_SCALAR_TYPES = {
    "bool": "at::kBool",
    "uint8": "at::kByte",
    "int8": "at::kChar",
    "int16": "at::kShort",
    "int32": "at::kInt",
    "int64": "at::kLong",
    "float16": "at::kHalf",
    "bfloat16": "at::kBFloat16",
    "float32": "at::kFloat",
    "float64": "at::kDouble",
}
_TENSOR = "const at::Tensor&"
_NUMBER_TYPES = {"bool": "bool", "int": "int64_t", "float": "double"}
# C++'s keywords, and the lower-case macros and types that a declaration could trip over.
_RESERVED = re.compile(
    r"align(as|of)|and|asm|assert|auto|bit(and|or)|bool|break|case|catch|char|class|co_\w+|compl"
    r"|concept|const(eval|expr|init)?|continue|decltype|default|delete|do|double|else|enum|errno"
    r"|explicit|export|extern|false|float|for|friend|goto|if|inline|int|linux|long|mutable"
    r"|namespace|new|noexcept|not|nullptr|offsetof|operator|or|private|protected|public|register"
    r"|requires|return|short|signed|sizeof|static(_assert)?|std(in|out|err)|struct|switch|template"
    r"|this|thread_local|throw|true|try|type(def|id|name|of)|union|unix|unsigned|using|virtual|void"
    r"|volatile|while|xor|\w+_(cast|eq|t)"
)


def torch_source(functions: Mapping[str, tuple[Graph, Sequence[Sequence[Argument]]]]) -> str:
    """Return a ``.cu`` with a host function for each graph, and the kernels of its variants."""
    unit = TranslationUnit()
    hosts = []
    for name, (graph, variants) in functions.items():
        hosts.append(_host_function(name, graph, variants, unit))
    sweep = (Path(__file__).parent / "launcher" / "sweep.h").read_text("utf-8")
    return "\n".join([unit.source, _INCLUDES, sweep, HEADER, device_code("tensors"), *hosts])


def _host_function(
    name: str, graph: Graph, variants: Sequence[Sequence[Argument]], unit: TranslationUnit
) -> str:
    """Return the function that picks a variant by dtype, and add the kernels to ``unit``.

    In its C++, ``a0`` is the first argument, ``n0`` a kernel's first number, ``r0`` a result.
    """
    types = []
    for position, parameter in enumerate(graph.inputs):
        taken = [arguments[position] for arguments in variants]
        types.append(_parameter_type(name, parameter, taken))
    names = distinct(cpp_name(each, "x") for each in graph.inputs)
    function = cpp_name(name, "fused")
    typed = [(arguments, unit.add(name, graph, arguments)) for arguments in variants]
    body = _dispatch(function, names, typed)

    count = len(graph.outputs)
    result = "at::Tensor" if count == 1 else f"std::tuple<{', '.join(['at::Tensor'] * count)}>"
    numbered = ", ".join(f"{kind} a{i}" for i, kind in enumerate(types))
    named = ", ".join(f"{kind} {each}" for kind, each in zip(types, names, strict=True))
    call = f"::cw_call_{function}({', '.join(names)})"
    lines = [
        f"static {result} cw_call_{function}({numbered}) {{",
        *indented(body),
        "}\n\nnamespace fused {\n",
        f"{result} {function}({named}) {{\n    return {call};\n}}",
        "\n}  // namespace fused\n",
    ]
    return "\n".join(lines)


def _dispatch(
    function: str, names: Sequence[str], variants: Sequence[tuple[Sequence[Argument], TypedVariant]]
) -> list[str]:
    """Return the C++ that checks the tensors' devices, and runs the variant for their dtypes."""
    first_arguments, _ = variants[0]  # All variants have their tensors in the same positions.
    tensors = [i for i, argument in enumerate(first_arguments) if argument.is_array]
    first_tensor = f"a{tensors[0]}"
    body = []
    for i in tensors:
        body.append(
            f"TORCH_CHECK_VALUE(a{i}.is_cuda() && a{i}.device() == {first_tensor}.device(), "
            f"\"{function}(): '{names[i]}' is on \", a{i}.device(), "
            '", but all tensors must be on one GPU");'
        )
    body.append(f"const c10::cuda::CUDAGuard guard({first_tensor}.device());")
    accepted = []
    for arguments, variant in variants:
        fits = (f"a{i}.scalar_type() == {_SCALAR_TYPES[arguments[i].dtype]}" for i in tensors)
        statements = _statements(variant, arguments, first_tensor, names)
        body += [f"if ({' && '.join(fits)}) {{", *indented(statements), "}"]
        accepted.append(f"({', '.join(arguments[i].dtype for i in tensors)})")
    found = ', ", ", '.join(f"a{i}.scalar_type()" for i in tensors)
    message = f'"{function}() takes {" and ".join(accepted)}, not (", {found}, ")"'
    return [*body, f"C10_THROW_ERROR(TypeError, c10::str({message}));"]


def _parameter_type(function: str, parameter: str, taken: Sequence[Argument]) -> str:
    """Return the C++ type of a parameter, which all variants must agree on."""
    if all(each.is_array for each in taken):
        return _TENSOR
    if len(set(taken)) > 1:
        raise FusionError(
            f"{function}() cannot be exported: its dtypes give {parameter!r} more than one type",
            f"an operator has one schema; annotate a number as {' or '.join(KINDS)}",
        )
    return _NUMBER_TYPES[taken[0].dtype]


def cpp_name(text: str, fallback: str) -> str:
    """Return a lower-case ASCII name that C++ does not reserve."""
    plain = unicodedata.normalize("NFKD", text.casefold()).encode("ascii", "ignore").decode()
    name = "_".join(re.findall("[a-z0-9]+", plain))
    if not name[:1].isalpha():
        name = fallback + name
    return f"{name}_" if _RESERVED.fullmatch(name) else name


def _statements(
    variant: TypedVariant, arguments: Sequence[Argument], first_tensor: str, names: Sequence[str]
) -> list[str]:
    """Return the C++ that allocates a variant's results, launches its kernels and returns."""
    lines = []
    for index, (dtype, read) in enumerate(variant.results):
        given = f"{first_tensor}, {_SCALAR_TYPES[dtype]}, {_braced('a', read)}"
        lines.append(f"auto r{index} = cw::new_result({given});")
    for group in variant.groups:
        block = [*_numbers(group, arguments, names), _launch_statement(variant, group)]
        lines += ["{", *indented(block), "}"]
    count = len(variant.results)
    returned = "r0" if count == 1 else _braced("r", range(count))
    return [*lines, f"return {returned};"]


def _numbers(group: KernelCall, arguments: Sequence[Argument], names: Sequence[str]) -> list[str]:
    """Return the C++ that defines the numbers that a group's kernel takes."""
    lines = []
    steps = group.host_steps
    if steps:
        given = ("0" if each.is_array else f"double(a{i})" for i, each in enumerate(arguments))
        lines += [
            f"const uint64_t steps[] = {{{', '.join(hex(step) for step in steps)}}};",
            f"const double given[] = {{{', '.join(given)}}};",
            f"double values[{len(steps)}];",
            f"cw_run_host_steps(steps, {len(steps)}, given, values);",
        ]
    for index, (position, dtype) in enumerate(group.numbers):
        source = f"a{position}" if position >= 0 else f"values[{~position}]"
        lines.append(f"{CUDA_TYPES[dtype]} n{index} = {source};")
        if "int" in dtype and dtype != "int64":
            complaint = f"\"'{names[position]}' is out of range for {dtype}: \""
            lines.append(f"TORCH_CHECK_VALUE(n{index} == {source}, {complaint}, {source});")
    return lines


def _launch_statement(variant: TypedVariant, group: KernelCall) -> str:
    pairs = []
    for index in group.results:
        # A bit for each of the kernel's arrays that this result is computed from.
        bits = sum(1 << group.arrays.index(each) for each in variant.results[index].arrays)
        pairs.append(f"{{r{index}, {bits:#b}}}")
    kernel = f"reinterpret_cast<void*>({group.symbol})"
    arrays = _braced("a", group.arrays)
    results = ", ".join(pairs)
    numbers = _braced("&n", range(len(group.numbers)))
    return f"cw::launch({kernel}, {group.lanes}, {arrays}, {{{results}}}, {numbers});"


def _braced(prefix: str, indices: Sequence[int]) -> str:
    """Return a list such as ``{a0, a2}``."""
    return "{" + ", ".join(f"{prefix}{index}" for index in indices) + "}"
