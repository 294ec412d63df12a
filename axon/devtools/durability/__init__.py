"""What `axon doctor` reads from the source of a durable script."""
