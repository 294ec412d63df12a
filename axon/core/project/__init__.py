"""Where the open project's files are, and the names that they are imported by."""
