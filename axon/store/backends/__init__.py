"""The databases that can hold the log, and their locks."""
