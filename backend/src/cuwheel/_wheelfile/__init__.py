"""Finished wheels, whoever built them: open one, rewrite one, and look into its binaries.

Start at ``wheel.py`` to read a wheel, and at ``rewrite.py`` to change one.
"""
