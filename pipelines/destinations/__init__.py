"""From transformed rows to a destination table: the fit, the staging table, and the ways to publish it."""
