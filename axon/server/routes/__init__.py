"""The chat route, `/v1` and the project's own routes."""
