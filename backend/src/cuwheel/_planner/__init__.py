"""Turn targets into steps: the commands of the compilers and the linker."""
