"""The files that are copied into every fused module. They import nothing of cuwheel."""
