"""What Axon changes in its process while a project is open."""
