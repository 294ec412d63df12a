"""Stores the values that a durable script is given, so that they come back equal and of the same types."""
