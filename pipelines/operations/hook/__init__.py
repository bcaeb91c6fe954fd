"""Calls the onSuccess hooks that a load has fired."""
