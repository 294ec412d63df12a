"""A run's entries as a summary, a trace or spans."""
