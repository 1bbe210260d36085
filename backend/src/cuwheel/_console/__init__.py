"""What the person who is watching gets to see: messages, errors and exit codes."""
