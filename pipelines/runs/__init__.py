"""The life of a run. Workers and `sync --local` call the same steps; they differ only in how a ticket travels."""
