"""The HTTP client, on libcurl, and the event streams that engines read through it."""
