"""Watch the programs of a step, to learn all that its result depends on."""
