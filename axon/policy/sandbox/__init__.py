"""Turns the file rules into a sandbox for a command."""
