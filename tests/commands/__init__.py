"""The tablesync command, run as users run it, with no broker."""
