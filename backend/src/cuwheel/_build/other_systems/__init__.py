"""Builds on Windows and macOS: the same targets, compiled by setuptools, with no nvcc."""
