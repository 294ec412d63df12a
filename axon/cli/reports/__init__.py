"""What the commands that only read the log print."""
