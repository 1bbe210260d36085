"""``python -m cuwheel``."""

from cuwheel._cli.main import main

raise SystemExit(main())
