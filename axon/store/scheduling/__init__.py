"""What schedules and the queue keep in the log, and ask of it."""
