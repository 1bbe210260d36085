"""Generate the project that build_speed.py times, with build files for each backend.

Each module is a Cython file over typed memoryviews, three C++ files and one CUDA file. Every
backend builds it with -O2 -DNDEBUG, C++17, one GPU arch, static cudart and no debug information.
"""

import re
import subprocess
from pathlib import Path

ARCH = "80"

PYX = """\
# distutils: language = c++
cdef extern from "m{i}/api.hpp" namespace "m{i}":
    double mean(const float* values, size_t size) except +
    float median(const float* values, size_t size) except +
    size_t distinct(const float* values, size_t size) except +
    int scale(float* values, size_t size, float factor)


def describe(const float[::1] values):
    cdef size_t size = values.shape[0]
    return mean(&values[0], size), median(&values[0], size), distinct(&values[0], size)


def scaled(float[::1] values, float factor):
    return scale(&values[0], values.shape[0], factor)
"""
HEADER = """\
#pragma once
#include <cstddef>
namespace m{i} {{
double mean(const float* values, std::size_t size);
float median(const float* values, std::size_t size);
std::size_t distinct(const float* values, std::size_t size);
int scale(float* values, std::size_t size, float factor);
}}
"""
SOURCES = {
    "mean.cpp": """\
#include <numeric>
#include <vector>
#include "api.hpp"
double m{i}::mean(const float* values, std::size_t size) {{
  std::vector<double> wide(values, values + size);
  return std::accumulate(wide.begin(), wide.end(), 0.0) / size;
}}
""",
    "median.cpp": """\
#include <algorithm>
#include <vector>
#include "api.hpp"
float m{i}::median(const float* values, std::size_t size) {{
  std::vector<float> sorted(values, values + size);
  std::sort(sorted.begin(), sorted.end());
  return sorted[size / 2];
}}
""",
    "distinct.cpp": """\
#include <map>
#include <string>
#include "api.hpp"
std::size_t m{i}::distinct(const float* values, std::size_t size) {{
  std::map<std::string, int> seen;
  for (std::size_t i = 0; i < size; ++i) ++seen[std::to_string(values[i])];
  return seen.size();
}}
""",
    "scale.cu": """\
#include "api.hpp"
namespace m{i} {{
__global__ void scale_kernel(float* values, std::size_t size, float factor) {{
  std::size_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < size) values[i] *= factor;
}}
int scale(float* values, std::size_t size, float factor) {{
  scale_kernel<<<(size + 255) / 256, 256>>>(values, size, factor);
  return cudaGetLastError();
}}
}}
""",
}

PYPROJECT = """\
[build-system]
requires = [{requires}]
build-backend = "{backend}"

[project]
name = "sample"
version = "1.0"

"""

SETUP_PY = f"""\
import os, subprocess
from glob import glob
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

os.environ["CXXFLAGS"] = "-O2 -DNDEBUG -std=c++17 -fwrapv"  # In place of Python's -O3 -g.
CUDA = os.environ["CUDA_PATH"]


class WithNvcc(build_ext):
    def build_extension(self, extension):
        (source,) = [name for name in extension.depends if name.endswith(".cu")]
        (output,) = extension.extra_objects
        if not os.path.exists(output) or os.path.getmtime(source) > os.path.getmtime(output):
            subprocess.check_call([
                f"{{CUDA}}/bin/nvcc", "-O2", "-DNDEBUG", "-std=c++17", "-Xcompiler=-fPIC",
                "-gencode=arch=compute_{ARCH},code=sm_{ARCH}", "-c", source, "-o", output,
            ])
        super().build_extension(extension)


os.makedirs("build", exist_ok=True)
extensions = [
    Extension(
        f"sample._{{stem}}",
        [f"src/sample/_{{stem}}.pyx", *sorted(glob(f"src/sample/_cpp/{{stem}}/*.cpp"))],
        depends=[f"src/sample/_cpp/{{stem}}/scale.cu"],
        extra_objects=[f"build/{{stem}}.o"],
        include_dirs=["src/sample/_cpp"],
        libraries=["cudart_static", "rt", "dl", "pthread"],
        library_dirs=glob(f"{{CUDA}}/targets/*/lib") + [f"{{CUDA}}/lib"],
        extra_link_args=["-s"],
    )
    for stem in sorted(os.listdir("src/sample/_cpp"))
]
setup(
    ext_modules=cythonize(extensions, language_level=3, quiet=True, nthreads=JOBS),
    cmdclass={{"build_ext": WithNvcc}},
    options={{"build_ext": {{"parallel": JOBS}}}},
)
"""

CMAKE_HEAD = f"""\
cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_ARCHITECTURES {ARCH}-real)
project(sample LANGUAGES CXX CUDA)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG -fwrapv")
set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
"""
CMAKE_MODULE = """\
add_custom_command(OUTPUT _m{i}.cpp DEPENDS src/sample/_m{i}.pyx VERBATIM
  COMMAND Python::Interpreter -m cython -3 --cplus ${{CMAKE_SOURCE_DIR}}/src/sample/_m{i}.pyx
          -o _m{i}.cpp)
python_add_library(_m{i} MODULE WITH_SOABI ${{CMAKE_BINARY_DIR}}/_m{i}.cpp {sources})
target_include_directories(_m{i} PRIVATE src/sample/_cpp)
install(TARGETS _m{i} DESTINATION sample)
"""

MESON_HEAD = f"""\
project('sample', 'cpp', 'cuda', 'cython',
  default_options: ['cpp_std=c++17', 'cuda_std=c++17', 'cython_language=cpp', 'strip=true'])
add_project_arguments('-gencode=arch=compute_{ARCH},code=sm_{ARCH}', language: 'cuda')
add_project_arguments('-fwrapv', language: 'cpp')
py = import('python').find_installation(pure: false)
py.install_sources('src/sample/__init__.py', subdir: 'sample')
"""
MESON_MODULE = """\
py.extension_module('_m{i}', 'src/sample/_m{i}.pyx', {sources},
  include_directories: 'src/sample/_cpp', install: true, subdir: 'sample')
"""


def generate(root: Path, backend: str, modules: int, jobs: int, cuwheel: str = "") -> None:
    """``cuwheel`` is the requirement that an isolated build installs."""
    files = {"src/sample/__init__.py": ""}
    for i in range(modules):
        files[f"src/sample/_m{i}.pyx"] = PYX.format(i=i)
        for name, text in {"api.hpp": HEADER, **SOURCES}.items():
            files[f"src/sample/_cpp/m{i}/{name}"] = text.format(i=i)
    for name, text in (files | _build_files(backend, modules, jobs, cuwheel)).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def version_from_git(root: Path, backend: str) -> None:
    """Make the project a tagged repository whose version setuptools-scm finds."""
    path = root / "pyproject.toml"
    text = re.sub(r"(?m)^version = .*", 'dynamic = ["version"]', path.read_text())
    if backend == "scikit-build-core":
        text += 'metadata.version.provider = "scikit_build_core.metadata.setuptools_scm"\n'
    path.write_text(text + '[tool.setuptools_scm]\nlocal_scheme = "no-local-version"\n')
    (root / ".gitignore").write_text("/build\n/dist\n")
    git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"], ["tag", "v1.0"]):
        subprocess.run([*git, *command], cwd=root, check=True, capture_output=True)


def _build_files(backend: str, modules: int, jobs: int, cuwheel: str) -> dict[str, str]:
    def pyproject(name: str, tables: str, requires: str = "") -> dict[str, str]:
        return {"pyproject.toml": PYPROJECT.format(requires=requires, backend=name) + tables}

    def each_module(template: str, separator: str, quote: str) -> str:
        def sources(i: int) -> str:
            return separator.join(f"{quote}src/sample/_cpp/m{i}/{n}{quote}" for n in SOURCES)

        return "".join(template.format(i=i, sources=sources(i)) for i in range(modules))

    if backend == "cuwheel":
        tables = f'[tool.cuwheel]\narchs = "{ARCH}"\njobs = {jobs}\n'
        return pyproject("cuwheel.backend", tables, f'"{cuwheel}"' if cuwheel else "")
    if backend == "setuptools":
        tables = '[tool.setuptools]\npackages = ["sample"]\npackage-dir = {"" = "src"}\n'
        tables += "include-package-data = false\n"
        setup_py = SETUP_PY.replace("JOBS", str(jobs))
        return pyproject("setuptools.build_meta", tables) | {"setup.py": setup_py}
    if backend == "meson-python":
        tables = '[tool.meson-python.args]\nsetup = ["-Doptimization=2", "-Ddebug=false"]\n'
        tables += f'compile = ["-j{jobs}"]\n'
        meson = MESON_HEAD + each_module(MESON_MODULE, ", ", "'")
        return pyproject("mesonpy", tables) | {"meson.build": meson}
    tables = f'[tool.scikit-build]\nbuild-dir = "build"\nbuild.tool-args = ["-j{jobs}"]\n'
    tables += 'wheel.exclude = ["*.pyx", "*.cpp", "*.cu"]\n'
    if backend.endswith("ccache"):
        for language in ("CXX", "CUDA"):
            tables += f'cmake.define.CMAKE_{language}_COMPILER_LAUNCHER = "ccache"\n'
    cmake = CMAKE_HEAD + each_module(CMAKE_MODULE, " ", "")
    return pyproject("scikit_build_core.build", tables) | {"CMakeLists.txt": cmake}
