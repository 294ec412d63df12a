"""Rules about tools, files, commands and hosts, as pure functions."""
