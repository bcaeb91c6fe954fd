"""Servers, databases and projects for the tests."""
