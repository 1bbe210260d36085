"""A small CMake project with a shared and a static library, as the core of ``pkg``."""

from support.projects import plain_module

LISTS = """
cmake_minimum_required(VERSION 3.20)
project(core LANGUAGES CXX)
set(BONUS 0 CACHE STRING "")
add_library(base SHARED base.cpp)
add_library(core SHARED core.cpp)
add_library(helper STATIC helper.cpp)
set_target_properties(base core PROPERTIES VERSION 1.2.3 SOVERSION 1)
target_include_directories(core PRIVATE first include)
target_compile_definitions(core PRIVATE BONUS=${BONUS})
target_link_libraries(core PRIVATE base)
install(TARGETS base core helper)
install(FILES include/core.h TYPE INCLUDE)
"""
FILES = {
    "/native/CMakeLists.txt": LISTS,
    "/native/include/core.h": 'extern "C" int next();\nint helper();\n',
    "/native/include/start.h": "#define START 100\n",
    "/native/base.cpp": "int counted() { static int count; return ++count; }\n",
    "/native/core.cpp": """
        #include <core.h>
        #include <start.h>
        int counted();
        int next() { return START + BONUS + counted(); }
    """,
    "/native/helper.cpp": "int helper() { return 20; }\n",
}
MODULE = {
    "_m.cpp": plain_module() + "#include <core.h>\nint value() { return next() + helper(); }\n"
}
TABLE = '[tool.cuwheel.cmake.core]\nsource = "native"\n'
LINKED = f'[tool.cuwheel]\nlibraries = ["core", "helper"]\n{TABLE}'

CUDA_FILES = {
    "/native/CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(core LANGUAGES CXX CUDA)
        find_package(CUDAToolkit REQUIRED)
        add_library(core SHARED core.cu)
        install(TARGETS core)
    """,
    "/native/core.cu": """
        #include <cassert>
        static __global__ void fill(int* out) { *out = 7; }
        extern "C" const char* source() { return __FILE__; }
        extern "C" int version() { int found; cudaRuntimeGetVersion(&found); return found / 1000; }
        extern "C" int run() {
          int *out, result = 0;
          cudaMalloc(&out, sizeof result);
          fill<<<1, 1>>>(out);
          cudaMemcpy(&result, out, sizeof result, cudaMemcpyDefault);
          return result;
        }
    """,
    "__init__.py": """
        import ctypes, os
        core = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libcore.so"))
    """,
}
