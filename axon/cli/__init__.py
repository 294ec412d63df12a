"""The `axon` command: it parses a command line, runs the command, and prints the result."""
