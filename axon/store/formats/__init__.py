"""How the log is laid out: its tables, an entry as a row, and how older formats are read."""
