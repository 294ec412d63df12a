"""What lists, checks and writes the files of a project, for its author."""
