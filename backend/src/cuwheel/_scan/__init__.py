"""Read C, C++, CUDA and Cython text with no compiler."""
