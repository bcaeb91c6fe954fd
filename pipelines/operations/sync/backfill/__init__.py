"""A backfill: a chain of ordinary syncs, each over one period."""
