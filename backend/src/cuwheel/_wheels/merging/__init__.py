"""Reading, merging and checking wheels. Needs the standard library and ``packaging`` only."""
