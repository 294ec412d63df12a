"""Resources: what a process opens once, such as a database pool, and closes with the project."""
