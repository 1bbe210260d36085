"""Builds on Windows and macOS, and for ROCm: the same targets, compiled without the engine."""
