"""Change feeds, events, history and lookups."""
