"""Things that yield Arrow batches."""
