"""Traces and logs of runs."""
