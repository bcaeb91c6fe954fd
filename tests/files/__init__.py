"""File sources, HTTP sources, and the lifecycle of files."""
