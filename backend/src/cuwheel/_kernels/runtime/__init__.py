"""The Python files that are copied into every kernel module. They import nothing of cuwheel."""
