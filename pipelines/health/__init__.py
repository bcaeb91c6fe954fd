"""Whether each table is well, and telling people when that changes."""
