"""Finding, forking, deleting and erasing threads, for `axon.threads`, the control API and the commands."""
