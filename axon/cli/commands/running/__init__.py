"""The commands that start or resume a run, and then follow it to its end."""
