"""Build a whole project. ``ending.py`` reads from top to bottom: plan, run, check, pack."""
