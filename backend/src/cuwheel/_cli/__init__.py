"""The ``cuwheel`` command: one module for each subcommand."""
