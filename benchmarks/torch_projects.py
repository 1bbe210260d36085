"""Generate PyTorch extensions of two common shapes, for cuwheel or for CUDAExtension.

``kernels`` is one file of many instances of a template, with only c10's headers and -lineinfo.
``operators`` is many small files that each include torch/extension.h.
"""

import json
from pathlib import Path

SHAPES = ("kernels", "operators")

KERNELS = """\
#include <c10/cuda/CUDAException.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <utility>

template <class T, int Width> __global__ void butterfly(T* x) {
  float values[Width];
#pragma unroll
  for (int i = 0; i < Width; i++) values[i] = x[i * blockDim.x + threadIdx.x];
#pragma unroll
  for (int stride = 1; stride < 32; stride *= 2) {
#pragma unroll
    for (int i = 0; i < Width; i++) {
      float other = __shfl_xor_sync(~0u, values[i], stride);
      values[i] = threadIdx.x & stride ? other - values[i] : other + values[i];
    }
  }
#pragma unroll
  for (int i = 0; i < Width; i++) x[i * blockDim.x + threadIdx.x] = values[i];
}

template <class T, int... Widths>
static void launch(void* x, int width, std::integer_sequence<int, Widths...>) {
  void (*kernels[])(T*) = {butterfly<T, 4 * Widths + 4>...};
  kernels[width]<<<1, 32>>>(static_cast<T*>(x));
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

void transform(void* x, int width, int type) {
  auto widths = std::make_integer_sequence<int, 6 * SIZE>();
  if (type == 0) launch<float>(x, width, widths);
  if (type == 1) launch<c10::Half>(x, width, widths);
  if (type == 2) launch<c10::BFloat16>(x, width, widths);
}
"""
KERNELS_BINDING = """\
#include <torch/extension.h>
void transform(void* x, int width, int type);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("transform", [](at::Tensor x, int n, int type) { transform(x.data_ptr(), n, type); });
}
"""
ON_GPU = """\
#include <torch/extension.h>
template <class T> __global__ void NAME_kernel(T* x) { x[threadIdx.x] += 1; }
void NAME_cuda(at::Tensor x) {
  AT_DISPATCH_ALL_TYPES(x.scalar_type(), "NAME", [&] {
    NAME_kernel<<<1, x.numel()>>>(x.data_ptr<scalar_t>());
  });
}
"""
ON_CPU = "#include <torch/extension.h>\nvoid NAME_cpu(at::Tensor x) { x.add_(1); }\n"
DISPATCH = """\
#include <torch/extension.h>
void NAME_cpu(at::Tensor x), NAME_cuda(at::Tensor x);
static void NAME(at::Tensor x) { x.is_cuda() ? NAME_cuda(x) : NAME_cpu(x); }
TORCH_LIBRARY_FRAGMENT(ext, m) { m.def("NAME", NAME); }
"""
PYPROJECT = """\
[build-system]
requires = []
build-backend = "{backend}"

[project]
name = "ext"
version = "1.0"

[tool.cuwheel.modules."ext._C"]
sources = ["csrc/*"]
nvcc-flags = {flags}
unity = true
"""
SETUP = """\
from glob import glob
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

flags = {{"cxx": ["-O2", "-g0", "-DNDEBUG"], "nvcc": ["-O2", "-DNDEBUG", *{flags}]}}
setup(
    ext_modules=[CUDAExtension("ext._C", sorted(glob("csrc/*")), extra_compile_args=flags)],
    cmdclass={{"build_ext": BuildExtension}},
)
"""


def generate(root: Path, shape: str, size: int, is_peer: bool) -> Path:
    """Write a project. ``size`` counts its operators, or its kernels in eighteens."""
    files = {"src/ext/__init__.py": ""}
    if shape == "kernels":
        files["csrc/kernels.cu"] = KERNELS.replace("SIZE", str(size))
        files["csrc/binding.cpp"] = KERNELS_BINDING
    else:
        for name in (f"op{number}" for number in range(size)):
            files[f"csrc/{name}.cpp"] = DISPATCH.replace("NAME", name)
            files[f"csrc/{name}_cpu.cpp"] = ON_CPU.replace("NAME", name)
            files[f"csrc/{name}_cuda.cu"] = ON_GPU.replace("NAME", name)
    flags = json.dumps(["-lineinfo"] if shape == "kernels" else [])
    backend = "setuptools.build_meta" if is_peer else "cuwheel.backend"
    files["pyproject.toml"] = PYPROJECT.format(backend=backend, flags=flags)
    if is_peer:
        files["setup.py"] = SETUP.format(flags=flags)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root
