"""Turns the arguments of `copy` into a config, and refuses a copy that would do harm. Ordinary runs load the rows."""
