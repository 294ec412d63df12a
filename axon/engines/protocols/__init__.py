"""One engine for each wire protocol."""
