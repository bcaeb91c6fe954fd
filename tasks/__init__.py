"""Thin Celery tasks around the run steps, and all that they keep in Redis. Losing that costs only time."""
