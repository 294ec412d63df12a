"""`breakpoint()` in an author's code."""
