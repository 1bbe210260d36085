"""Find, install and identify the CUDA toolkit and the host compiler."""
