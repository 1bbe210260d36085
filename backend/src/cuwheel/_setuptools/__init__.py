"""Attach to setuptools. No other part of cuwheel imports it."""
