"""Read finished binaries, whoever built them: what they load, and which CUDA major they are of.

Start at ``inspection.py``, which reads one file, and ``misfits.py``, which judges a whole build.
Needs the standard library only.
"""
