"""Build a whole project: from its modules to steps, and from steps to the wheel's files."""
