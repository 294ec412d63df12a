"""Files and processes, as tools use them."""
