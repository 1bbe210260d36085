# /// script
# requires-python = ">=3.11"
# dependencies = ["packaging>=24"]
# ///
"""Fail unless a package's top level is exactly __init__.py, _version.py, cu12/ and cu13/.

This is ``cuwheel check --cuda 12,13``, run from the checkout.
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "backend" / "src"))
    from cuwheel._cli.main import main

    raise SystemExit(main(["check", "--cuda", "12,13", *sys.argv[1:]]))
