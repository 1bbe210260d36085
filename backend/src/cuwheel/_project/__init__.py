"""What a project says: its settings, its modules by the source rule, and what ships."""
