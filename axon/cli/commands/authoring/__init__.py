"""The commands that write a project's files, or change what it offers."""
