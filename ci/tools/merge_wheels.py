# /// script
# requires-python = ">=3.11"
# dependencies = ["packaging>=24"]
# ///
"""Merge the wheels of several CUDA majors: ``merge_wheels.py A.whl B.whl -o dist``.

This is ``cuwheel merge``, run from the checkout.
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "backend" / "src"))
    from cuwheel._cli.main import main

    raise SystemExit(main(["merge", *sys.argv[1:]]))
