"""What lists, checks and writes an author's files."""
