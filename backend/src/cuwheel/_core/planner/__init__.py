"""Steps for the engine: Cython, the host compiler, nvcc and the linker."""
