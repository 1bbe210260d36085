"""Generate a project whose time goes into nvcc, for cuwheel or for scikit-build-core.

It is one Cython module, ``heavy._algorithms``, over up to three ``.cu`` files that instantiate
CUB's device-wide algorithms. Both backends build it with -O2 -DNDEBUG, C++17, static cudart and
machine code for the same six archs, which CUDA 12.9 and 13 both have.
"""

from collections.abc import Sequence
from pathlib import Path

ARCHS = ("75", "80", "86", "90", "100", "120")
BACKENDS = ("cuwheel", "scikit-build-core", "scikit-build-core + ccache")

HEADER = """\
#pragma once
#include <cstddef>
// Each works in place on `count` values in device memory, and returns a cudaError_t.
{declarations}"""
SOURCE = """\
#include <cub/cub.cuh>
#include "api.hpp"

template <class T> static int run(void* values, int count) {{
  T *in = static_cast<T*>(values), *out = nullptr;
  void* scratch = nullptr;
  std::size_t bytes = 0;
  // One more, for an algorithm that also counts.
  cudaError_t error = cudaMalloc(&out, (count + 1) * sizeof(T));
  auto call = [&] {{ return cub::{call}; }};
  if (!error) error = call();  // With no scratch memory, CUB only says how much it needs.
  if (!error) error = cudaMalloc(&scratch, bytes);
  if (!error) error = call();
  if (!error) error = cudaMemcpy(in, out, count * sizeof(T), cudaMemcpyDeviceToDevice);
  cudaFree(scratch);
  cudaFree(out);
  return error;
}}

int {name}_values(void* values, int count, char type) {{
  switch (type) {{
    case 'i': return run<int>(values, count);
    case 'd': return run<double>(values, count);
  }}
  return cudaErrorInvalidValue;
}}
"""
CALLS = {
    "sort": "DeviceRadixSort::SortKeys(scratch, bytes, in, out, count)",
    "scan": "DeviceScan::InclusiveSum(scratch, bytes, in, out, count)",
    "unique": "DeviceSelect::Unique(scratch, bytes, in, out, (int*)(out + count), count)",
}
PYX = """
cdef extern from "algorithms/api.hpp":
    int {name}_values(void* values, int count, char type)


def {name}(size_t address, int count, str typecode):
    return {name}_values(<void*>address, count, ord(typecode))
"""

PYPROJECT = """\
[build-system]
requires = [{requires}]
build-backend = "{backend}"

[project]
name = "heavy"
version = "1.0"
requires-python = ">=3.11"

"""
CMAKE = """\
cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_ARCHITECTURES {archs})
project(heavy LANGUAGES CXX CUDA)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG -fwrapv")
set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG --threads 0")
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
add_custom_command(OUTPUT _algorithms.cpp DEPENDS src/heavy/_algorithms.pyx VERBATIM
  COMMAND Python::Interpreter -m cython -3 --cplus ${{CMAKE_SOURCE_DIR}}/src/heavy/_algorithms.pyx
          -o _algorithms.cpp)
python_add_library(_algorithms MODULE WITH_SOABI ${{CMAKE_BINARY_DIR}}/_algorithms.cpp {sources})
target_include_directories(_algorithms PRIVATE src/heavy/_cpp)
install(TARGETS _algorithms DESTINATION heavy)
"""


def generate(
    root: Path,
    backend: str,
    algorithms: Sequence[str] = tuple(CALLS),
    archs: Sequence[str] = ARCHS,
    cuwheel: str = "",
) -> None:
    """Write the project for one of ``BACKENDS``, with a ``.cu`` file for each algorithm.

    ``cuwheel`` is the requirement that an isolated build installs.
    """
    declarations = (f"int {n}_values(void* values, int count, char type);\n" for n in algorithms)
    sources = {
        f"src/heavy/_cpp/algorithms/{name}.cu": SOURCE.format(name=name, call=CALLS[name])
        for name in algorithms
    }
    files = sources | {
        "src/heavy/__init__.py": "",
        "src/heavy/_algorithms.pyx": "# distutils: language = c++\n"
        + "\n".join(PYX.format(name=name) for name in algorithms),
        "src/heavy/_cpp/algorithms/api.hpp": HEADER.format(declarations="".join(declarations)),
    }
    if backend == "cuwheel":
        requires = f'"{cuwheel}"' if cuwheel else ""
        pyproject = PYPROJECT.format(requires=requires, backend="cuwheel.backend")
        pyproject += f'[tool.cuwheel]\narchs = "{",".join(archs)}"\n'
    else:
        requires = '"scikit-build-core", "Cython"'
        pyproject = PYPROJECT.format(requires=requires, backend="scikit_build_core.build")
        pyproject += '[tool.scikit-build]\nwheel.exclude = ["*.pyx", "*.cu"]\n'
        for language in ("CXX", "CUDA") if backend.endswith("ccache") else ():
            pyproject += f'cmake.define.CMAKE_{language}_COMPILER_LAUNCHER = "ccache"\n'
        real = " ".join(f"{arch}-real" for arch in archs)
        files["CMakeLists.txt"] = CMAKE.format(archs=real, sources=" ".join(sources))
    for name, text in (files | {"pyproject.toml": pyproject}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
